import type { JSX } from "preact";
import { sandboxPath, call, download } from "../api";
import { bytes, link } from "../format";
import { useAction, useGet } from "../hooks";
import { Alert, ActionButton, Empty, Table, Time } from "../parts";
import { Player } from "../player";
import type { TabProps } from "./props";

interface Recording {
  id: string;
  session: string;
  startedAt: string;
  bytes: number;
}

export function Recordings({ sandbox: { name }, item }: TabProps): JSX.Element {
  const list = useGet<{ recordings: Recording[] }>(sandboxPath(name, "/recordings"), 5000);
  const action = useAction(list.reload);
  const path = (id: string): string => sandboxPath(name, `/recordings/${encodeURIComponent(id)}`);
  return (
    <>
      <Alert of={[action, list]} />
      {item && <Player key={item} path={path(item)} />}
      <Table
        source={list}
        rows={list.data?.recordings}
        id={(r) => r.id}
        empty={
          <Empty title="No recordings">
            <p>What each terminal shows is recorded. What is typed is not.</p>
          </Empty>
        }
        columns={[
          {
            title: "Session",
            cell: (r) => (
              <a class="name" href={link(name, "recordings", r.id)} aria-label={`Play ${r.session}`}>
                ▸ {r.session}
              </a>
            ),
          },
          { title: "Started", cell: (r) => <Time at={r.startedAt} /> },
          { title: "Size", minor: true, cell: (r) => bytes(r.bytes) },
          {
            cell: (r) => (
              <>
                <ActionButton action={action} work={() => download(path(r.id), `${r.id}.cast`)}>
                  Download
                </ActionButton>
                <ActionButton action={action} work={() => call("DELETE", path(r.id))} ask="Delete this recording?">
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
