import { CommandError } from "./errors.js";
import { Files, watch, type Watcher } from "./files.js";
import type {
  CodeContext,
  ExecResult,
  Network,
  Port,
  ProcessInfo,
  ProcessRequest,
  Result,
  SandboxInfo,
  Snapshot,
  Spec,
  SpecPatch,
  Ticket,
  TicketRequest,
} from "./generated/wire.js";
import { Place, segment } from "./place.js";
import { Process } from "./process.js";
import { commandFields, Job, run, type ExecOptions, type RunOptions, type StreamEvent } from "./runs.js";
import { Terminal, type TerminalOptions } from "./terminal.js";
import { call, type Request, type Transport } from "./transport.js";

type ProcessOptions = Omit<ProcessRequest, "command" | "argv" | "stdin" | "stdinBase64"> & Pick<ExecOptions, "stdin">;

interface GitOptions extends Pick<ExecOptions, "timeoutMs" | "signal" | "env"> {
  /** A branch or a tag. */
  branch?: string;
  /** By default the repository's name, in `/workspace`. */
  dir?: string;
  depth?: number;
}

/** A handle, which costs nothing. The first run, command, write or terminal creates the sandbox. */
export class Sandbox {
  readonly files: Files;
  private readonly place: Place;

  /** @internal */
  constructor(
    transport: Transport,
    readonly name: string,
    spec?: Spec | "existing",
  ) {
    this.place = new Place(transport, name, spec);
    this.files = new Files(this.place);
  }

  private call<T = void>(method: string, path: string, more?: Partial<Request>): Promise<T> {
    return call(this.place, { method, path, ...more });
  }

  private async list<T>(what: string): Promise<T[]> {
    return (await this.call<Record<string, T[]>>("GET", `/${what}`))[what];
  }

  /** Runs a cell, in JavaScript unless `language` says otherwise. If the code fails, the result has an `error`. */
  async runCode(code: string, options?: RunOptions): Promise<Result> {
    return run(this.place, "/run", code, options);
  }

  runCodeStream(code: string, options?: RunOptions): AsyncGenerator<StreamEvent<Result>> {
    return new Job<Result>(this.place, "/run", { ...options, code }).stream();
  }

  /** Runs a line of bash, or a program with its arguments, in the sandbox's VM. */
  async exec(command: string | string[], options: ExecOptions = {}): Promise<ExecResult> {
    return new Job<ExecResult>(this.place, "/exec", commandFields(command, options)).outcome(false);
  }

  /** Leaving the loop early kills the command. */
  execStream(command: string | string[], options: ExecOptions = {}): AsyncGenerator<StreamEvent<ExecResult>> {
    return new Job<ExecResult>(this.place, "/exec", commandFields(command, options)).stream();
  }

  /** Cancels the runs in progress in a context. Python keeps its variables. */
  interrupt(context?: string): Promise<void> {
    return this.call("POST", "/interrupt", { json: { context } });
  }

  listContexts(): Promise<CodeContext[]> {
    return this.list("contexts");
  }

  deleteContext(context: string): Promise<void> {
    return this.call("DELETE", `/contexts/${segment(context)}`);
  }

  async startProcess(command: string | string[], options: ProcessOptions = {}): Promise<Process> {
    const { id, pid } = await this.call<ProcessInfo>("POST", "/processes", {
      json: commandFields(command, options),
      creates: true,
    });
    return new Process(this.place, id, pid);
  }

  async getProcess(id: string): Promise<Process> {
    return new Process(this.place, id, (await this.call<ProcessInfo>("GET", `/processes/${segment(id)}`)).pid);
  }

  listProcesses(): Promise<ProcessInfo[]> {
    return this.list("processes");
  }

  /** Resolves once it is watching, so no later change is missed. */
  watch(path = "."): Promise<Watcher> {
    return watch(this.place, path);
  }

  /** Clones a repository, which the sandbox's network must allow, and returns its directory. */
  async gitCheckout(
    url: string,
    { branch, depth, dir = /([^/:]*?)(\.git)?\/*$/.exec(url)![1], env, ...options }: GitOptions = {},
  ): Promise<string> {
    const flags = [...(branch ? [`--branch=${branch}`] : []), ...(depth ? [`--depth=${depth}`] : [])];
    const result = await this.exec(["git", "clone", "--quiet", ...flags, "--", url, dir], {
      ...options,
      env: { GIT_TERMINAL_PROMPT: "0", ...env },
    });
    if (result.exitCode !== 0) throw new CommandError("git clone", result);
    return dir;
  }

  /** Gives a port a preview URL, which has a token unless it is public. */
  exposePort(port: number, options: { public?: boolean } = {}): Promise<Port> {
    return this.call("PUT", `/ports/${segment(String(port))}`, { json: options, safe: true, creates: true });
  }

  unexposePort(port: number): Promise<void> {
    return this.call("DELETE", `/ports/${segment(String(port))}`, { safe: true });
  }

  listPorts(): Promise<Port[]> {
    return this.list("ports");
  }

  /** Attaches to a session, and first starts it unless it is running or only to be watched. */
  async terminal({
    session = "main",
    mode = session === "activity" ? "watch" : "control",
    ...start
  }: TerminalOptions = {}): Promise<Terminal> {
    await (mode === "watch"
      ? this.info()
      : this.call("PUT", `/terminals/${segment(session)}`, { json: start, creates: true }));
    const terminal = new Terminal(this.place, {
      session,
      mode,
      shell: start.shell,
      cols: start.cols,
      rows: start.rows,
    });
    await terminal.attach();
    return terminal;
  }

  /** Makes a ticket, with which a page attaches to one session. */
  createTicket(options: TicketRequest = {}): Promise<Ticket> {
    return this.call("POST", "/tickets", { json: options, safe: true });
  }

  /** Saves the files and the processes. */
  snapshot(label?: string): Promise<Snapshot> {
    return this.call("POST", "/snapshots", { json: { label } });
  }

  listSnapshots(): Promise<Snapshot[]> {
    return this.list("snapshots");
  }

  restore(id: string): Promise<SandboxInfo> {
    return this.call("POST", `/snapshots/${segment(id)}/restore`);
  }

  deleteSnapshot(id: string): Promise<void> {
    return this.call("DELETE", `/snapshots/${segment(id)}`);
  }

  /** Makes a sandbox with the same spec, files and processes. Its handle never creates it again. */
  async fork(name: string): Promise<Sandbox> {
    await this.call("POST", "/fork", { json: { name } });
    return new Sandbox(this.place.transport, name, "existing");
  }

  /** Creates it now, unless it exists, and applies its spec. */
  async create(): Promise<SandboxInfo> {
    return this.place.apply();
  }

  /** Describes it, without waking it. */
  info(): Promise<SandboxInfo> {
    return this.call("GET", "");
  }

  /** Merges changes into its spec. `null` removes a key of `env` or `labels`. */
  update(changes: SpecPatch): Promise<SandboxInfo> {
    return this.call("PATCH", "", { json: changes });
  }

  /** Replaces what it may reach, for open connections too. */
  setNetwork(network: Network): Promise<SandboxInfo> {
    return this.update({ network });
  }

  sleep(): Promise<SandboxInfo> {
    return this.call("POST", "/sleep");
  }

  /** Ends its runs, variables and processes. */
  restart(options: { resetSystem?: boolean } = {}): Promise<SandboxInfo> {
    return this.call("POST", "/restart", { json: options });
  }

  /** Makes background writes durable now. */
  commit(): Promise<SandboxInfo> {
    return this.call("POST", "/commit", { safe: true });
  }

  /** Deletes it, with its files and snapshots. */
  destroy(): Promise<void> {
    return this.call("DELETE", "", { safe: true });
  }
}

/** A sandbox that `await using` destroys. */
export class TemporarySandbox extends Sandbox implements AsyncDisposable {
  [Symbol.asyncDispose](): Promise<void> {
    return this.destroy();
  }
}
