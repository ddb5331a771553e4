import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { at, call } from "../api";
import { milliseconds } from "../format";
import { useAction } from "../hooks";
import { Alert, Do, Status } from "../parts";
import type { TabProps } from "../sandbox";

/** A run's result, or a command's. */
interface Outcome {
  stdout: string;
  stderr: string;
  truncated: boolean;
  usage: { wallMs: number };
  result?: unknown;
  error?: { code: string; name: string; message: string; stack: string };
  exitCode?: number;
}

const example = 'const fs = require("fs");\nfs.writeFileSync("note.txt", "hello");\nfs.readdirSync(".");';

function Shown({ outcome: { stdout, stderr, result, error, exitCode, truncated, usage } }: { outcome: Outcome }): JSX.Element {
  return (
    <div class="card output" role="status">
      <div class="title">
        <Status state={error || exitCode ? "failed" : "ok"}>{error?.code ?? (exitCode === undefined ? "done" : `exit ${exitCode}`)}</Status>
        <span class="muted">{milliseconds(usage.wallMs)}{truncated && " · cut at its limit"}</span>
      </div>
      {stdout && <pre>{stdout}</pre>}
      {stderr && <pre class="wrong">{stderr}</pre>}
      {error && <pre class="wrong">{error.stack || `${error.name}: ${error.message}`}</pre>}
      {result != null && <pre class="value">{JSON.stringify(result, null, 2)}</pre>}
    </div>
  );
}

export function Code({ sandbox }: TabProps): JSX.Element {
  const draft = `code ${sandbox.id}`;
  const [code, setCode] = useState(sessionStorage.getItem(draft) ?? example);
  const [language, setLanguage] = useState("javascript");
  const [outcome, setOutcome] = useState<Outcome>();
  const action = useAction();
  async function run(): Promise<void> {
    setOutcome(undefined);
    setOutcome(await (language === "bash" ? call<Outcome>("POST", at(sandbox.name, "/exec"), { command: code }) : call<Outcome>("POST", at(sandbox.name, "/run"), { code, language })));
  }
  return (
    <>
      <textarea
        aria-label="Code"
        rows={10}
        spellcheck={false}
        value={code}
        onInput={(event) => setCode(event.currentTarget.value)}
        onBlur={() => sessionStorage.setItem(draft, code)}
        onKeyDown={(event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && action.run(run)}
      />
      <div class="bar">
        <select aria-label="Language" value={language} onChange={(event) => setLanguage(event.currentTarget.value)}>
          <option value="javascript">JavaScript</option>
          <option value="typescript">TypeScript</option>
          {sandbox.spec.tier !== "isolate" && <option value="bash">Bash</option>}
        </select>
        <Do action={action} work={run} primary>{action.busy ? "Running…" : "Run"}</Do>
        <span class="muted">Ctrl-Enter runs it, among the agent's variables and files.</span>
      </div>
      <Alert of={[action]} />
      {outcome && <Shown outcome={outcome} />}
    </>
  );
}
