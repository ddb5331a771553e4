import type { JSX } from "preact";
import { link, milliseconds } from "../format";
import { useGet, usePages } from "../hooks";
import { Alert, Empty, Pager, Status, Table, Time } from "../parts";
import type { TabProps } from "./props";

interface AuditEvent {
  node: string;
  sequence: number;
  time: string;
  actor: string;
  action: string;
  target?: string;
  code?: string;
  outcome: string;
  sandbox?: string;
  rule?: string;
  detail?: string;
  secrets?: string[];
  findings?: string[];
  paths?: string[];
  settings?: object;
  usage?: { wallMs: number };
}

function Subject({ event: e }: { event: AuditEvent }): JSX.Element {
  const line = e.code ?? e.target ?? e.paths?.join(" ") ?? "";
  const notes = [
    e.detail ?? (e.rule && `Allowed by ${e.rule}`),
    e.secrets && `Secrets added: ${e.secrets.join(", ")}`,
    ...(e.findings ?? []),
    e.paths && `Changed:\n${e.paths.join("\n")}`,
    e.settings && JSON.stringify(e.settings, null, 2),
  ].filter(Boolean);
  if (notes.length === 0 && line.length < 50 && !line.includes("\n")) return <span class="mono clip">{line}</span>;
  return (
    <details>
      <summary class="mono clip">{line.slice(0, 200) || "Settings"}</summary>
      <pre>{[e.code ?? e.target, ...notes].filter(Boolean).join("\n\n")}</pre>
    </details>
  );
}

/** Shows a sandbox's audit events. Without a sandbox, it shows the events of the whole namespace. */
export function Audit({ sandbox }: Partial<TabProps>): JSX.Element {
  const pages = usePages();
  const list = useGet<{ events: AuditEvent[]; nextCursor?: string; missingNodes?: string[] }>(
    `v1/audit?${new URLSearchParams({ sandbox: sandbox?.name ?? "", limit: "25", cursor: pages.cursor })}`,
    10_000,
  );
  return (
    <>
      <Alert of={[list]} />
      {list.data?.missingNodes && (
        <p class="alert notice">
          Events may be missing, since these nodes did not answer: {list.data.missingNodes.join(", ")}.
        </p>
      )}
      <Table
        source={list}
        rows={list.data?.events}
        id={(e) => `${e.node} ${e.sequence}`}
        empty={<Empty title="No events" />}
        columns={[
          { title: "When", minor: true, cell: (e) => <Time at={e.time} /> },
          { title: "Action", cell: (e) => <strong>{e.action}</strong> },
          ...(sandbox
            ? []
            : [
                {
                  title: "Sandbox",
                  minor: true,
                  cell: (e: AuditEvent) =>
                    e.sandbox && (
                      <a class="name" href={link(e.sandbox, "audit")}>
                        {e.sandbox}
                      </a>
                    ),
                },
              ]),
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
