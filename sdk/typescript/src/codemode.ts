import { defaultClient, type Sandbar } from "./client.js";
import type { Sandbox } from "./sandbox.js";
import type { RunOptions } from "./runs.js";

type Functions = Record<string, (...args: never[]) => unknown>;

/** A namespace of functions, which run in your process. */
export interface Provider {
  name: string;
  fns: Functions;
  /** Source that runs in the isolate before the code. */
  prelude?: string;
}

export interface ExecuteResult {
  result: unknown;
  error?: string;
  logs?: string[];
}

export interface ExecutorOptions extends Pick<RunOptions, "timeoutMs" | "cpuMs" | "memoryMb" | "modules" | "labels"> {
  /** Given a sandbox, the code has that sandbox's files and network. By default the code has neither. */
  runner?: Sandbar | Sandbox;
}

const reservedWords = `abstract arguments await boolean break byte case catch char class const continue debugger
  default delete do double else enum eval export extends false final finally float for function goto if implements
  import in instanceof int interface let long native new null package private protected public return short static
  super switch synchronized this throw throws transient true try typeof undefined var void volatile while with yield`;
const reserved = new Set(reservedWords.split(/\s+/));

/** Returns the identifier under which codemode shows the model a tool, such as `list_files` for `list-files`. */
function identifier(name: string): string {
  const word = name
    .replace(/[-.\s]/g, "_")
    .replace(/[^\w$]/g, "")
    .replace(/^(?=\d|$)/, "_");
  return reserved.has(word) ? `${word}_` : word;
}

/** Removes the Markdown fence and the `export default` that models put around a function, although told not to. */
function unwrap(code: string): string {
  const text = code.trim();
  const inner = text.startsWith("```") && text.endsWith("```") ? text.slice(text.indexOf("\n") + 1, -3).trim() : text;
  return inner.replace(/^export\s+default\s+/, "").replace(/;$/, "");
}

/** An executor for Cloudflare's codemode. Each call has a fresh isolate. */
export class SandbarExecutor {
  constructor(private readonly options: ExecutorOptions = {}) {}

  /** Calls `code`, a function expression, with each provider as a name in its scope. It never throws. */
  async execute(code: string, providers: Provider[] | Functions = []): Promise<ExecuteResult> {
    const logs: string[] = [];
    try {
      const { runner = defaultClient(), ...options } = this.options;
      const all = Array.isArray(providers) ? providers : [{ name: "codemode", fns: providers }];
      const bindings: Record<string, Functions> = Object.create(null);
      for (const { name, fns } of all) {
        if (identifier(name) !== name || name in bindings)
          throw new Error(`the provider ${JSON.stringify(name)} needs a name of its own that is an identifier`);
        bindings[name] = Object.create(null);
        for (const [tool, fn] of Object.entries(fns)) {
          if (identifier(tool) in bindings[name])
            throw new Error(`${name} has two tools that are both called ${identifier(tool)}`);
          bindings[name][identifier(tool)] = fn;
        }
      }
      const scope = all.map(({ name }) => `{ ...globalThis.env?.${name} }`);
      const preludes = all.map(({ prelude }) => (prelude ? `${prelude}\n;` : "")).join("");
      const body = `${preludes}return (${unwrap(code)}\n)();`;
      const source = `await (async (${Object.keys(bindings)}) => { ${body} })(${scope})`;
      const { result, error, stdout, stderr } = await runner.runCode(source, { ...options, bindings, fresh: true });
      for (const [prefix, text] of [
        ["", stdout],
        ["[error] ", stderr],
      ])
        if (text)
          logs.push(
            ...text
              .replace(/\n$/, "")
              .split("\n")
              .map((line) => prefix + line),
          );
      return error ? { result: undefined, error: error.message, logs } : { result, logs };
    } catch (error) {
      return { result: undefined, error: error instanceof Error ? error.message : String(error), logs };
    }
  }
}
