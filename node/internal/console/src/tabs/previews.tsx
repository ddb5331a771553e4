import type { JSX } from "preact";
import { sandboxPath, call } from "../api";
import { link } from "../format";
import { useAction, useGet } from "../hooks";
import { Alert, ActionButton, Empty, Form, Table } from "../parts";
import type { TabProps } from "./props";

interface Port {
  port: number;
  public: boolean;
  url: string;
}

export function Previews({ sandbox: { name }, item }: TabProps): JSX.Element {
  const list = useGet<{ ports: Port[] }>(sandboxPath(name, "/ports"), 5000);
  const action = useAction(list.reload);
  const shown = list.data?.ports.find((p) => `${p.port}` === item);
  return (
    <>
      <Form
        action={action}
        work={(fields) =>
          call("PUT", sandboxPath(name, `/ports/${fields.get("port")}`), { public: fields.has("public") })
        }
        submit="Expose"
      >
        <input name="port" type="number" min={1} max={65535} aria-label="Port" placeholder="Port" required />
        <label>
          <input name="public" type="checkbox" /> Public
        </label>
      </Form>
      <Alert of={[action, list]} />
      <Table
        source={list}
        rows={list.data?.ports}
        id={(p) => p.port}
        empty={
          <Empty title="No previews">
            <p>Expose a port to give a server in the sandbox a URL of its own.</p>
          </Empty>
        }
        columns={[
          {
            title: "Port",
            cell: (p) => (
              <a class="name" href={link(name, "previews", `${p.port}`)}>
                {p.port}
              </a>
            ),
          },
          {
            title: "Address",
            cell: (p) => (
              <a class="mono clip" href={p.url} target="_blank" rel="noreferrer">
                {new URL(p.url).host} ↗
              </a>
            ),
          },
          {
            title: "Access",
            minor: true,
            cell: (p) => <span class="tag">{p.public ? "public" : "with its token"}</span>,
          },
          {
            cell: (p) => (
              <ActionButton
                action={action}
                work={() => call("DELETE", sandboxPath(name, `/ports/${p.port}`))}
                ask="End this preview and its connections?"
              >
                Remove
              </ActionButton>
            ),
          },
        ]}
      />
      {shown && (
        <iframe
          class="card"
          title={`Preview of port ${shown.port}`}
          src={shown.url}
          sandbox="allow-scripts allow-forms allow-same-origin"
        />
      )}
    </>
  );
}
