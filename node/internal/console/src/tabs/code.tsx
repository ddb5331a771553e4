import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { sandboxPath, send } from "../api";
import { milliseconds } from "../format";
import { useAction, useGet } from "../hooks";
import { Alert, ActionButton, Status } from "../parts";
import type { TabProps } from "./props";
import { isImage, Picture, type Output } from "./charts";

/** The result of a run or of a command. */
interface Outcome {
  stdout: string;
  stderr: string;
  truncated: boolean;
  usage: { wallMs: number };
  result?: unknown;
  text?: string;
  outputs?: (Output & { display: number })[];
  error?: { code: string; name: string; message: string; stack: string };
  exitCode?: number;
}

const example = 'const fs = require("fs");\nfs.writeFileSync("note.txt", "hello");\nfs.readdirSync(".");';

const titles: Record<string, string> = { cpp: "C++", php: "PHP", sqlite: "SQLite" };

/**
 * A reviver for `JSON.parse`. It keeps the digits of an integer that is too large for a number, so that
 * `JSON.stringify` prints them unchanged.
 */
function keepLargeIntegers(_key: string, value: unknown, context?: { source?: string }): unknown {
  const rounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return rounded && context?.source
    ? (JSON as JSON & { rawJSON(text: string): unknown }).rawJSON(context.source)
    : value;
}

function Shown({
  outcome: { stdout, stderr, result, text, outputs = [], error, exitCode, truncated, usage },
}: {
  outcome: Outcome;
}): JSX.Element {
  // An output may come in several formats. Show its image, or else its text, and never its HTML.
  const displays = [...new Set(outputs.map(({ display }) => display))].map((number) =>
    outputs.filter(({ display }) => display === number),
  );
  const value = text || (result != null && JSON.stringify(result, null, 2));
  return (
    <div class="card output" role="status">
      <div class="title">
        <Status state={error || exitCode ? "failed" : "ok"}>
          {error?.code ?? (exitCode === undefined ? "done" : `exit ${exitCode}`)}
        </Status>
        <span class="muted">
          {milliseconds(usage.wallMs)}
          {truncated && " · cut at its limit"}
        </span>
      </div>
      {stdout && <pre>{stdout}</pre>}
      {stderr && <pre class="wrong">{stderr}</pre>}
      {error && <pre class="wrong">{error.stack || `${error.name}: ${error.message}`}</pre>}
      {value && <pre class="value">{value}</pre>}
      {displays.map((forms) => {
        const [image, { mimeType, data, text, display }] = [forms.find(isImage), forms[0]];
        return image ? (
          <Picture of={image} />
        ) : (
          display > 0 && <pre>{/json$|markdown$/.test(mimeType) ? data : text}</pre>
        );
      })}
    </div>
  );
}

export function Code({ sandbox }: TabProps): JSX.Element {
  const draft = `code ${sandbox.id}`;
  const [code, setCode] = useState(sessionStorage.getItem(draft) ?? example);
  const [language, setLanguage] = useState("javascript");
  const [outcome, setOutcome] = useState<Outcome>();
  const action = useAction();
  const languages = useGet<{ languages: { name: string; template?: string }[] }>("v1/languages").data?.languages ?? [];
  const { tier, template } = sandbox.spec;
  async function run(): Promise<void> {
    setOutcome(undefined);
    const [route, body] = language === "bash" ? ["/exec", { command: code }] : ["/run", { code, language }];
    const response = await send("POST", sandboxPath(sandbox.name, route), JSON.stringify(body));
    setOutcome(JSON.parse(await response.text(), keepLargeIntegers));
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
          {tier !== "isolate" &&
            languages
              .filter((l) => !/^(java|type)script$/.test(l.name) && (l.template ?? template) === template)
              .map(({ name }) => <option value={name}>{titles[name] ?? name[0].toUpperCase() + name.slice(1)}</option>)}
        </select>
        <ActionButton action={action} work={run} primary>
          {action.busy ? "Running…" : "Run"}
        </ActionButton>
        <span class="muted">Ctrl-Enter runs it, among the agent's variables and files.</span>
      </div>
      <Alert of={[action]} />
      {outcome && <Shown outcome={outcome} />}
    </>
  );
}
