import type { ComponentChildren, JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { sandboxPath, call } from "../api";
import { Attachment, type ConnectionState, type Target } from "../attachment";
import { link } from "../format";
import { useAction, useGet } from "../hooks";
import { Alert, ActionButton, Empty, Status } from "../parts";
import type { TabProps } from "./props";

interface Session {
  session: string;
  id: string;
  shell: string;
  state: "running" | "exited";
}

function Live({ sandbox, session, shell, control, children }: Target & { children: ComponentChildren }): JSX.Element {
  const parent = useRef<HTMLDivElement>(null);
  const [{ state, detail }, setConnection] = useState<ConnectionState>({ state: "connecting" });
  useEffect(() => {
    const attachment = new Attachment(parent.current!, { sandbox, session, shell, control }, setConnection);
    if (control) attachment.terminal.focus();
    return () => attachment.close();
  }, [sandbox, session, control]);
  return (
    <div class="window">
      <div class="title">
        <span role="status">
          <Status state={{ connecting: "starting", live: "running", ended: "exited" }[state]}>{state}</Status>
        </span>
        <span class="grow">{detail ?? children}</span>
      </div>
      <div class="screen">
        <div ref={parent} />
      </div>
    </div>
  );
}

export function Activity({ sandbox }: TabProps): JSX.Element {
  return (
    <Live sandbox={sandbox.name} session="activity" control={false}>
      Every run and command, as it happens. Watching wakes nothing.
    </Live>
  );
}

export function Terminals({ sandbox: { name, spec }, item }: TabProps): JSX.Element {
  const list = useGet<{ terminals: Session[] }>(sandboxPath(name, "/terminals"), 2000);
  const action = useAction(list.reload);
  const [watching, setWatching] = useState(false);
  const sessions = list.data?.terminals;
  const current = sessions?.find((s) => s.session === item) ?? sessions?.[0];
  async function start(shell: string, session = shell === "js" ? "js" : "main", again = false): Promise<void> {
    for (let [base, n] = [session, 2]; !again && sessions?.some((s) => s.session === session); n++)
      session = `${base}-${n}`;
    await call("PUT", sandboxPath(name, `/terminals/${session}`), { shell });
    location.hash = link(name, "terminals", session);
  }
  const starters = (
    <>
      {spec.tier !== "isolate" && (
        <ActionButton action={action} work={() => start("bash")} primary={!current}>
          New shell
        </ActionButton>
      )}
      <ActionButton action={action} work={() => start("js")}>
        New JavaScript REPL
      </ActionButton>
    </>
  );
  return (
    <>
      <Alert of={[action, list]} />
      {sessions && !current && (
        <div class="card">
          <Empty title="No terminals yet">
            <p>A terminal goes on when you leave, and anybody with access can join it.</p>
            <div class="bar">{starters}</div>
          </Empty>
        </div>
      )}
      {current && (
        <>
          <div class="bar">
            <nav class="chips" aria-label="Sessions">
              {sessions?.map((s) => (
                <a
                  key={s.session}
                  href={link(name, "terminals", s.session)}
                  aria-current={s === current ? "true" : undefined}
                >
                  <Status state={s.state}>{s.session}</Status>
                </a>
              ))}
            </nav>
            <label class="end">
              <input type="checkbox" checked={watching} onChange={() => setWatching(!watching)} /> Only watch
            </label>
            {starters}
            {current.state === "running" ? (
              <ActionButton
                action={action}
                work={() => call("DELETE", sandboxPath(name, `/terminals/${current.session}`))}
                ask="End this session's program?"
              >
                End
              </ActionButton>
            ) : (
              <ActionButton action={action} work={() => start(current.shell, current.session, true)} primary>
                Start again
              </ActionButton>
            )}
          </div>
          <Live
            key={current.id + watching}
            sandbox={name}
            session={current.session}
            shell={current.shell}
            control={!watching}
          >
            {watching ? "You are watching." : "Ctrl-] moves the keyboard out of the terminal."}
          </Live>
        </>
      )}
    </>
  );
}
