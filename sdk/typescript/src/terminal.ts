import { toBytes } from "./bytes.js";
import { errorOf, UnavailableError } from "./errors.js";
import * as routes from "./generated/routes.js";
import type { TerminalRequest } from "./generated/wire.js";
import { existing } from "./request.js";
import type { SandboxSender } from "./sandbox-sender.js";
import { connect, type Socket } from "./socket.js";
import { resuming } from "./streams.js";

export interface TerminalOptions extends TerminalRequest {
  /** `main` by default. */
  session?: string;
  /** A watcher cannot type, and starts nothing. */
  mode?: "control" | "watch";
}

/** @internal */
export type TerminalQuery = Parameters<typeof routes.attachTerminal>[1];

/** The problems that end a connection, with their HTTP statuses. Any other problem is about a single message. */
const fatalProblems: Record<string, number> = { unauthorized: 401, sandbox_not_found: 404 };

/**
 * A connection to a terminal session. Iterating gives the current screen and then the output, until the program exits.
 * If the connection breaks, the output continues at the same byte, but keystrokes that were on their way may be lost.
 */
export class Terminal implements AsyncIterable<Uint8Array>, Disposable {
  /** Set once the program has exited. */
  exitCode?: number;
  /** @internal Is told whenever the connection is made or lost. */
  onLive?: (live: boolean) => void;
  private readonly stop = new AbortController();
  private readonly output: AsyncGenerator<Uint8Array>;
  private socket?: Socket;
  /** Where the next connection continues. No output has the ID `none`, so the node starts with the whole screen. */
  private position = { id: "none", cursor: 0 };

  /** @internal */
  constructor(
    private readonly sender: SandboxSender,
    private readonly query: TerminalQuery,
  ) {
    this.output = this.read();
  }

  /** @internal */
  async attach(): Promise<Socket> {
    const { sender } = this;
    const { signal } = this.stop;
    const { id, cursor } = this.position;
    const request = existing(routes.attachTerminal(sender.name, { ...this.query, id, cursor: String(cursor) }));
    this.socket ??= await sender.perform({ ...request, signal }, (url) => connect(sender.transport, url, signal));
    return this.socket;
  }

  /** Types into the session. */
  write(data: string | Uint8Array): void {
    if (this.query.mode === "watch")
      throw errorOf({ code: "forbidden", detail: "this connection only watches", status: 403 });
    if (!this.socket) throw new UnavailableError("unavailable", "the terminal is not connected, so nothing was typed");
    this.socket.send(toBytes(data));
  }

  resize(cols: number, rows: number): void {
    Object.assign(this.query, { cols, rows });
    this.socket?.send(JSON.stringify({ type: "resize", cols, rows }));
  }

  /** Detaches, and leaves the session running. */
  close(): void {
    this.stop.abort();
    this.socket = undefined;
  }

  [Symbol.dispose](): void {
    this.close();
  }

  /** Leaving a loop does not close the terminal, so a later loop continues from there. */
  [Symbol.asyncIterator](): AsyncIterator<Uint8Array> {
    return { next: () => this.output.next() };
  }

  private async *read(): AsyncGenerator<Uint8Array> {
    try {
      yield* resuming(this.sender, this.stop.signal, () => this.follow());
    } catch (error) {
      if (!this.stop.signal.aborted) throw error;
    }
  }

  private async *follow(): AsyncGenerator<Uint8Array> {
    const socket = await this.attach();
    let next = this.position;
    try {
      for await (const frame of socket.messages) {
        if (typeof frame !== "string") {
          this.position = next;
          yield frame;
          continue;
        }
        const { type, id = this.position.id, cursor, code, problem, message } = JSON.parse(frame);
        if (type === "chunk") next = { id, cursor };
        if (type === "ready") {
          this.position = { id, cursor };
          this.onLive?.(true);
        }
        if (type === "error" && problem in fatalProblems)
          throw errorOf({ code: problem, detail: message, status: fatalProblems[problem] });
        if (type === "exit") {
          this.exitCode = code;
          return;
        }
      }
    } finally {
      socket.close();
      this.socket = undefined;
      this.onLive?.(false);
    }
  }
}
