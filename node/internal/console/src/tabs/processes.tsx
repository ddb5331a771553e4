import type { JSX } from "preact";
import { sandboxPath, call } from "../api";
import { link } from "../format";
import { useAction, useGet } from "../hooks";
import { Alert, ActionButton, Empty, Form, Status, Table, Time } from "../parts";
import type { TabProps } from "./props";

interface Process {
  id: string;
  pid: number;
  state: string;
  exitCode: number | null;
  command: string;
  startedAt: string;
  logBytes: number;
}

function Log({ name, process }: { name: string; process: Process }): JSX.Element {
  const log = useGet<{ stdout: string; stderr: string }>(
    sandboxPath(name, `/processes/${encodeURIComponent(process.id)}/logs`, {
      offset: `${Math.max(process.logBytes - 65536, 0)}`,
    }),
  );
  return (
    <div class="card output">
      <div class="title">
        <span class="mono clip">{process.command}</span>
      </div>
      <Alert of={[log]} />
      {log.data && (log.data.stdout || !log.data.stderr) && (
        <pre tabIndex={0}>{log.data.stdout || "It has printed nothing."}</pre>
      )}
      {log.data?.stderr && (
        <pre class="wrong" tabIndex={0}>
          {log.data.stderr}
        </pre>
      )}
    </div>
  );
}

/** This tab does not poll, because polling would keep the sandbox awake. */
export function Processes({ sandbox: { name }, item }: TabProps): JSX.Element {
  const list = useGet<{ processes: Process[] }>(sandboxPath(name, "/processes"));
  const action = useAction(list.reload);
  const chosen = list.data?.processes.find((p) => p.id === item);
  async function stop({ id }: Process): Promise<void> {
    const path = sandboxPath(name, `/processes/${encodeURIComponent(id)}`);
    await call("POST", `${path}/signal`);
    await call("POST", `${path}/wait`, { exit: true, timeoutMs: 3000 }).catch(() =>
      call("POST", `${path}/signal`, { signal: "SIGKILL" }),
    );
  }
  return (
    <>
      <Form
        action={action}
        work={(fields) => call("POST", sandboxPath(name, "/processes"), { command: fields.get("command") })}
        submit="Start"
      >
        <input
          class="grow mono"
          name="command"
          aria-label="Command"
          placeholder="python3 -m http.server 3000"
          required
        />
        <button type="button" onClick={list.reload}>
          Refresh
        </button>
      </Form>
      <Alert of={[action, list]} />
      <Table
        source={list}
        rows={list.data?.processes}
        id={(p) => p.id}
        empty={
          <Empty title="No background processes">
            <p>They keep running through sleep, and through a move to another node.</p>
          </Empty>
        }
        columns={[
          {
            title: "Command",
            cell: (p) => (
              <a class="name mono clip" href={link(name, "processes", p.id)}>
                {p.command}
              </a>
            ),
          },
          {
            title: "State",
            cell: (p) => (
              <Status state={p.exitCode ? "failed" : p.state}>
                {p.exitCode === null ? p.state : `exit ${p.exitCode}`}
              </Status>
            ),
          },
          { title: "PID", minor: true, cell: (p) => p.pid },
          { title: "Started", minor: true, cell: (p) => <Time at={p.startedAt} /> },
          {
            cell: (p) =>
              p.exitCode === null && (
                <ActionButton action={action} work={() => stop(p)} ask="Stop this process?">
                  Stop
                </ActionButton>
              ),
          },
        ]}
      />
      {chosen && <Log key={`${chosen.id} ${chosen.logBytes}`} name={name} process={chosen} />}
    </>
  );
}
