import type { JSX } from "preact";
import { milliseconds } from "../format";
import { useGet, usePages } from "../hooks";
import { Alert, Empty, Pager, Status, Table, Time } from "../parts";
import type { TabProps } from "../sandbox";

interface AuditEvent {
  node: string;
  sequence: number;
  time: string;
  actor: string;
  action: string;
  target?: string;
  code?: string;
  outcome: string;
  usage?: { wallMs: number };
}

function Subject({ event: { code, target } }: { event: AuditEvent }): JSX.Element {
  if (!code || (code.length < 50 && !code.includes("\n"))) return <span class="mono clip">{code ?? target}</span>;
  return (
    <details>
      <summary class="mono clip">{code.slice(0, 200)}</summary>
      <pre>{code}</pre>
    </details>
  );
}

export function Audit({ sandbox }: TabProps): JSX.Element {
  const pages = usePages();
  const list = useGet<{ events: AuditEvent[]; nextCursor?: string; missingNodes?: string[] }>(`v1/audit?${new URLSearchParams({ sandbox: sandbox.name, limit: "25", cursor: pages.cursor })}`, 10_000);
  return (
    <>
      <Alert of={[list]} />
      {list.data?.missingNodes && <p class="alert notice">Events may be missing, since these nodes did not answer: {list.data.missingNodes.join(", ")}.</p>}
      <Table
        source={list}
        rows={list.data?.events}
        id={(e) => `${e.node} ${e.sequence}`}
        empty={<Empty title="No events" />}
        columns={[
          { title: "When", minor: true, cell: (e) => <Time at={e.time} /> },
          { title: "Action", cell: (e) => <strong>{e.action}</strong> },
          { title: "On", cell: (e) => <Subject event={e} /> },
          { title: "By", minor: true, cell: (e) => e.actor },
          { title: "Took", minor: true, cell: (e) => e.usage && milliseconds(e.usage.wallMs) },
          { title: "Outcome", cell: (e) => <Status state={e.outcome} /> },
        ]}
      />
      <Pager pages={pages} nextCursor={list.data?.nextCursor} />
    </>
  );
}
