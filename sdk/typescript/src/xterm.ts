import { AccessError, SandbarError, UnavailableError } from "./errors.js";
import { SandboxSender } from "./sandbox-sender.js";
import { Terminal, type TerminalQuery } from "./terminal.js";
import { Transport } from "./transport.js";

interface Subscription {
  dispose(): void;
}

/** What the addon uses of xterm.js's `Terminal`. */
interface Screen {
  readonly cols: number;
  readonly rows: number;
  write(data: Uint8Array, done: () => void): void;
  onData(listener: (text: string) => void): Subscription;
  onBinary(listener: (text: string) => void): Subscription;
  onResize(listener: (size: { cols: number; rows: number }) => void): Subscription;
}

/** What your server hands a page: its nodes, a sandbox's name, and a ticket from `createTicket`. */
export interface Access {
  url: string | string[];
  sandbox: string;
  ticket: string;
}

export type AddonState =
  { state: "connecting" | "live" } | { state: "exited"; exitCode: number } | { state: "failed"; error: unknown };

export interface AddonOptions {
  /** If this is a function, the addon calls it again for a new ticket when the last ticket has expired. */
  access: Access | (() => Access | Promise<Access>);
  onState?(state: AddonState): void;
}

/** Shows a session in xterm.js. After a broken connection it keeps trying, and continues at the same byte. */
export class SandbarAddon {
  private subscriptions: Subscription[] = [];
  private terminal?: Terminal;
  private live = false;
  private disposed = false;

  constructor(private readonly options: AddonOptions) {}

  activate(screen: Screen): void {
    const type = (data: string | Uint8Array): void => (this.live ? this.terminal?.write(data) : undefined);
    this.subscriptions = [
      screen.onData(type),
      screen.onBinary((text) => type(Uint8Array.from(text, (character) => character.charCodeAt(0)))),
      screen.onResize(({ cols, rows }) => this.terminal?.resize(cols, rows)),
    ];
    this.report({ state: "connecting" });
    this.stayConnected(screen).catch((error) => this.report({ state: "failed", error }));
  }

  dispose(): void {
    this.disposed = true;
    this.terminal?.close();
    for (const subscription of this.subscriptions) subscription.dispose();
  }

  private report(state: AddonState): void {
    this.live = state.state === "live";
    if (!this.disposed) this.options.onState?.(state);
  }

  private async stayConnected(screen: Screen): Promise<void> {
    const { access } = this.options;
    let refusedTicket = "";
    while (!this.disposed) {
      let ticket = "";
      try {
        const given = typeof access === "function" ? await access() : access;
        ticket = given.ticket;
        if (!this.disposed) await this.show(screen, given, { ticket, cols: screen.cols, rows: screen.rows });
        return;
      } catch (error) {
        const canRetry =
          error instanceof UnavailableError ||
          !(error instanceof SandbarError) ||
          (error instanceof AccessError && typeof access === "function" && ticket !== refusedTicket);
        if (!canRetry) throw error;
        if (error instanceof AccessError) refusedTicket = ticket;
      }
      await new Promise((resolve) => setTimeout(resolve, 1000));
    }
  }

  private async show(screen: Screen, { url, sandbox }: Access, query: TerminalQuery): Promise<void> {
    const sender = new SandboxSender(new Transport({ url, token: "" }), sandbox);
    const terminal = new Terminal(sender, query);
    this.terminal = terminal;
    terminal.onLive = (live) =>
      (live || terminal.exitCode === undefined) && this.report({ state: live ? "live" : "connecting" });
    let drawn = Promise.resolve();
    let backlog = 0;
    for await (const data of terminal) {
      backlog += data.length;
      drawn = new Promise((resolve) => screen.write(data, () => resolve(void (backlog -= data.length))));
      // When xterm.js falls too far behind, it throws output away.
      if (backlog > 1 << 20) await drawn;
    }
    await drawn;
    if (terminal.exitCode !== undefined) this.report({ state: "exited", exitCode: terminal.exitCode });
  }
}
