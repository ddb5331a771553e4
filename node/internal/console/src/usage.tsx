import type { JSX } from "preact";
import { bytes, milliseconds } from "./format";
import { useGet } from "./hooks";
import { Alert } from "./parts";

interface Used {
  runs: number;
  cpuMs: number;
  memoryByteSeconds: number;
  storedBytes: number;
  egressBytes: number;
  ingressBytes: number;
  bytesRead: number;
  bytesWritten: number;
  cost?: { currency: string; cpu: number; memory: number; storage: number; egress: number; total: number };
  missingNodes?: string[];
}

/** Shows the usage of a sandbox or a namespace, which it fetches from `path`. */
export function Usage({ path, label }: { path: string; label: string }): JSX.Element {
  const usage = useGet<Used>(path, 5000);
  const used = usage.data;
  if (!used) return <Alert of={[usage]} />;
  const { cost } = used;
  const price = (amount?: number): string => {
    if (amount === undefined) return "";
    const digits = amount < 1 ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: 2 };
    return `${amount.toLocaleString(undefined, digits)} ${cost?.currency}`;
  };
  const facts: [string, string, number?][] = [
    ["Runs and commands", used.runs.toLocaleString()],
    ["CPU time", milliseconds(used.cpuMs), cost?.cpu],
    ["Memory", `${bytes(used.memoryByteSeconds)}·s`, cost?.memory],
    ["Stored", bytes(used.storedBytes), cost?.storage],
    ["Network out / in", `${bytes(used.egressBytes)} / ${bytes(used.ingressBytes)}`, cost?.egress],
    ["Files out / in", `${bytes(used.bytesRead)} / ${bytes(used.bytesWritten)}`],
  ];
  return (
    <>
      <Alert of={[usage]} />
      {used.missingNodes && (
        <p class="alert notice">
          Some usage may be missing, since these nodes did not answer: {used.missingNodes.join(", ")}.
        </p>
      )}
      <dl class="card facts totals" aria-label={label}>
        {facts.map(([title, value, amount]) => (
          <div>
            <dt>{title}</dt>
            <dd>{value}</dd>
            {amount !== undefined && <dd class="muted price">{price(amount)}</dd>}
          </div>
        ))}
        {cost && (
          <div>
            <dt>Cost</dt>
            <dd>{price(cost.total)}</dd>
          </div>
        )}
      </dl>
    </>
  );
}
