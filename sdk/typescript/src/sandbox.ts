import { CommandError } from "./errors.js";
import { Files, watch, type Watcher } from "./files.js";
import * as routes from "./generated/routes.js";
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
import { Process } from "./process.js";
import {
  commandFields,
  Job,
  runJob,
  splitOptions,
  type ExecOptions,
  type RunOptions,
  type StreamEvent,
} from "./runs.js";
import { SandboxSender } from "./sandbox-sender.js";
import { Terminal, type TerminalOptions } from "./terminal.js";
import { call, list, type Transport } from "./transport.js";

type ProcessOptions = Omit<ProcessRequest, "command" | "argv" | "stdin" | "stdinBase64"> & Pick<ExecOptions, "stdin">;

interface GitOptions extends Pick<ExecOptions, "timeoutMs" | "signal" | "env"> {
  /** A branch or a tag. */
  branch?: string;
  /** By default the repository's name, in `/workspace`. */
  dir?: string;
  depth?: number;
}

/** A handle, which costs nothing to make. The first run, command, write or terminal creates the sandbox. */
export class Sandbox {
  readonly files: Files;
  private readonly sender: SandboxSender;

  /** @internal */
  constructor(
    transport: Transport,
    readonly name: string,
    spec?: Spec | "existing",
  ) {
    this.sender = new SandboxSender(transport, name, spec);
    this.files = new Files(this.sender);
  }

  private runJob(code: string, options?: RunOptions): Job<Result> {
    return runJob(this.sender, (run) => routes.run(this.name, run), routes.runWithBindings(this.name), code, options);
  }

  private execJob(command: string | string[], options: ExecOptions): Job<ExecResult> {
    const { callOptions, fields } = splitOptions(options);
    return new Job(this.sender, routes.exec(this.name, commandFields(command, fields)), callOptions);
  }

  /** Runs a cell of code, in JavaScript unless `language` says otherwise. If the code fails, the result has `error`. */
  async runCode(code: string, options?: RunOptions): Promise<Result> {
    return this.runJob(code, options).result();
  }

  /** Runs a cell of code, and yields its output and then its result. */
  runCodeStream(code: string, options?: RunOptions): AsyncGenerator<StreamEvent<Result>> {
    return this.runJob(code, options).stream();
  }

  /** Runs a line of bash, or a program with its arguments, in the sandbox's VM. */
  async exec(command: string | string[], options: ExecOptions = {}): Promise<ExecResult> {
    return this.execJob(command, options).result();
  }

  /** Runs a command, and yields its output and then its result. Leaving the loop early kills the command. */
  execStream(command: string | string[], options: ExecOptions = {}): AsyncGenerator<StreamEvent<ExecResult>> {
    return this.execJob(command, options).stream();
  }

  /** Cancels the runs in progress in a context, which is `main` by default. Python keeps its variables. */
  interrupt(context?: string): Promise<void> {
    return call(this.sender, routes.interrupt(this.name, { context }));
  }

  /** Returns the contexts, which are the named sets of variables in the sandbox's VM. */
  listContexts(): Promise<CodeContext[]> {
    return list(this.sender, routes.listContexts(this.name));
  }

  deleteContext(context: string): Promise<void> {
    return call(this.sender, routes.deleteContext(this.name, context));
  }

  /** Starts a command in the background. */
  async startProcess(command: string | string[], options: ProcessOptions = {}): Promise<Process> {
    const request = routes.startProcess(this.name, commandFields(command, options));
    const { id, pid } = await call(this.sender, { ...request, createsSandbox: true });
    return new Process(this.sender, id, pid);
  }

  async getProcess(id: string): Promise<Process> {
    const { pid } = await call(this.sender, routes.getProcess(this.name, id));
    return new Process(this.sender, id, pid);
  }

  listProcesses(): Promise<ProcessInfo[]> {
    return list(this.sender, routes.listProcesses(this.name));
  }

  /** Watches a path for changes. It resolves once the node is watching, so no later change is missed. */
  watch(path = "."): Promise<Watcher> {
    return watch(this.sender, path);
  }

  /** Clones a repository, and returns its directory. The sandbox's network must allow the repository's host. */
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

  /** Gives a port a preview URL. The URL contains a token, unless the port is public. */
  exposePort(port: number, options: { public?: boolean } = {}): Promise<Port> {
    return call(this.sender, {
      ...routes.exposePort(this.name, port, options),
      repeatable: true,
      createsSandbox: true,
    });
  }

  unexposePort(port: number): Promise<void> {
    return call(this.sender, { ...routes.unexposePort(this.name, port), repeatable: true });
  }

  listPorts(): Promise<Port[]> {
    return list(this.sender, routes.listPorts(this.name));
  }

  /** Attaches to a session. Unless `mode` is `watch`, it first starts the session if that is not running. */
  async terminal({
    session = "main",
    mode = session === "activity" ? "watch" : "control",
    ...start
  }: TerminalOptions = {}): Promise<Terminal> {
    if (mode === "watch") await this.info();
    else await call(this.sender, { ...routes.startTerminal(this.name, session, start), createsSandbox: true });
    const { shell, cols, rows } = start;
    const terminal = new Terminal(this.sender, { session, mode, shell, cols, rows });
    await terminal.attach();
    return terminal;
  }

  /** Makes a credential with which a web page can attach to one session. */
  createTicket(options: TicketRequest = {}): Promise<Ticket> {
    return call(this.sender, { ...routes.createTicket(this.name, options), repeatable: true });
  }

  /** Saves the sandbox's files and processes. */
  snapshot(label?: string): Promise<Snapshot> {
    return call(this.sender, routes.createSnapshot(this.name, { label }));
  }

  listSnapshots(): Promise<Snapshot[]> {
    return list(this.sender, routes.listSnapshots(this.name));
  }

  /** Rolls the files and the processes back to a snapshot. */
  restore(id: string): Promise<SandboxInfo> {
    return call(this.sender, routes.restoreSnapshot(this.name, id));
  }

  deleteSnapshot(id: string): Promise<void> {
    return call(this.sender, routes.deleteSnapshot(this.name, id));
  }

  /**
   * Makes a new sandbox with the same spec, files and processes. If the fork is deleted, the returned handle does not
   * create it again.
   */
  async fork(name: string): Promise<Sandbox> {
    await call(this.sender, routes.fork(this.name, { name }));
    return new Sandbox(this.sender.transport, name, "existing");
  }

  /** Creates the sandbox now, unless it exists, and applies the handle's spec. */
  async create(): Promise<SandboxInfo> {
    return this.sender.applySpec();
  }

  /** Describes the sandbox, and does not wake it. */
  info(): Promise<SandboxInfo> {
    return call(this.sender, routes.getSandbox(this.name));
  }

  /** Merges changes into the sandbox's spec. A `null` in `env` or `labels` removes its key. */
  update(changes: SpecPatch): Promise<SandboxInfo> {
    return call(this.sender, routes.updateSandbox(this.name, {}, changes));
  }

  /** Replaces the sandbox's network policy. The new policy also applies to connections that are open. */
  setNetwork(network: Network): Promise<SandboxInfo> {
    return this.update({ network });
  }

  /** Saves the sandbox's VM, and drops the variables of its isolate. */
  sleep(): Promise<SandboxInfo> {
    return call(this.sender, routes.sleep(this.name));
  }

  /** Ends the sandbox's runs and processes, and drops its variables. */
  restart(options: { resetSystem?: boolean } = {}): Promise<SandboxInfo> {
    return call(this.sender, routes.restart(this.name, options));
  }

  /** Makes the writes of background processes durable now. */
  commit(): Promise<SandboxInfo> {
    return call(this.sender, { ...routes.commit(this.name), repeatable: true });
  }

  /** Deletes the sandbox, with its files and snapshots. */
  destroy(): Promise<void> {
    return call(this.sender, { ...routes.deleteSandbox(this.name), repeatable: true, skipSpec: true });
  }
}

/** A sandbox that `await using` destroys. */
export class TemporarySandbox extends Sandbox implements AsyncDisposable {
  [Symbol.asyncDispose](): Promise<void> {
    return this.destroy();
  }
}
