import { toBytes } from "./bytes.js";
import { errorOf, UnavailableError } from "./errors.js";
import type { TerminalRequest } from "./generated/wire.js";
import { connect, type Socket } from "./socket.js";
import { resuming } from "./streams.js";
import type { Link, Query } from "./transport.js";

export interface TerminalOptions extends TerminalRequest {
  /** `main` by default. */
  session?: string;
  /** A watcher cannot type, and starts nothing. */
  mode?: "control" | "watch";
}

/** The statuses of the problems that end a connection. Any other is about one message. */
const endings: Record<string, number> = { unauthorized: 401, sandbox_not_found: 404 };

/**
 * A connection to a session. Iterating gives the screen and then the output, until the program exits. If the connection
 * breaks it goes on at the same byte; keys that were on their way may be lost.
 */
export class Terminal implements AsyncIterable<Uint8Array>, Disposable {
  /** Set once the program has exited. */
  exitCode?: number;
  /** @internal Hears whether it is attached. */
  onLive?: (live: boolean) => void;
  private readonly stop = new AbortController();
  private readonly output: AsyncGenerator<Uint8Array>;
  private socket?: Socket;
  /** No output has this ID, so the screen comes first. */
  private position = { id: "none", cursor: 0 };

  /** @internal */
  constructor(
    private readonly link: Link,
    private readonly query: Query,
  ) {
    this.output = this.read();
  }

  /** @internal */
  async attach(): Promise<Socket> {
    const {
      link,
      stop: { signal },
    } = this;
    return (this.socket ??= await link.perform(
      { method: "GET", path: "/terminal", query: { ...this.query, ...this.position, existing: true }, signal },
      (url) => connect(link.transport, url, signal),
    ));
  }

  /** Types. */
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

  /** Leaves the session running. */
  close(): void {
    this.stop.abort();
    this.socket = undefined;
  }

  [Symbol.dispose](): void {
    this.close();
  }

  /** Leaving a loop does not close it, so another can go on from there. */
  [Symbol.asyncIterator](): AsyncIterator<Uint8Array> {
    return { next: () => this.output.next() };
  }

  private async *read(): AsyncGenerator<Uint8Array> {
    try {
      yield* resuming(this.link, this.stop.signal, () => this.follow());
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
        if (type === "ready") this.position = { id, cursor };
        if (type === "ready") this.onLive?.(true);
        if (type === "error" && problem in endings)
          throw errorOf({ code: problem, detail: message, status: endings[problem] });
        if (type === "exit") return void (this.exitCode = code);
      }
    } finally {
      socket.close();
      this.socket = undefined;
      this.onLive?.(false);
    }
  }
}
