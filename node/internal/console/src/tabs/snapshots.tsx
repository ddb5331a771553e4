import type { JSX } from "preact";
import { sandboxPath, call } from "../api";
import { bytes } from "../format";
import { useAction, useGet } from "../hooks";
import { Alert, ActionButton, Empty, Form, Table, Time } from "../parts";
import type { TabProps } from "./props";

interface Snapshot {
  id: string;
  label: string;
  createdAt: string;
  bytes: number;
}

export function Snapshots({ sandbox: { name } }: TabProps): JSX.Element {
  const list = useGet<{ snapshots: Snapshot[] }>(sandboxPath(name, "/snapshots"), 5000);
  const action = useAction(list.reload);
  return (
    <>
      <Form
        action={action}
        work={(fields) => call("POST", sandboxPath(name, "/snapshots"), { label: fields.get("label") })}
        submit="Take snapshot"
      >
        <input name="label" aria-label="Label" placeholder="Label" maxLength={256} />
      </Form>
      <Alert of={[action, list]} />
      <Table
        source={list}
        rows={list.data?.snapshots.toReversed()}
        id={(s) => s.id}
        empty={
          <Empty title="No snapshots">
            <p>A snapshot keeps the files and the running processes, to go back to.</p>
          </Empty>
        }
        columns={[
          { title: "Snapshot", cell: (s) => <span class="name">{s.label || s.id}</span> },
          { title: "Taken", cell: (s) => <Time at={s.createdAt} /> },
          { title: "Workspace", minor: true, cell: (s) => bytes(s.bytes) },
          {
            cell: (s) => (
              <>
                <ActionButton
                  action={action}
                  work={() => call("POST", sandboxPath(name, `/snapshots/${s.id}/restore`))}
                  ask="Go back to this snapshot? Every change since is lost."
                >
                  Restore
                </ActionButton>
                <ActionButton
                  action={action}
                  work={() => call("DELETE", sandboxPath(name, `/snapshots/${s.id}`))}
                  ask="Delete this snapshot?"
                >
                  Delete
                </ActionButton>
              </>
            ),
          },
        ]}
      />
    </>
  );
}
