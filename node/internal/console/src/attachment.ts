import { FitAddon } from "@xterm/addon-fit";
import type { Terminal } from "@xterm/xterm";
import { sandboxPath, call, Problem } from "./api";
import { openScreen, resize } from "./screen";

export interface ConnectionState {
  state: "connecting" | "live" | "ended";
  detail?: string;
}

export interface Target {
  sandbox: string;
  session: string;
  /** The shell to start if the session has been lost with its node. */
  shell?: string;
  control: boolean;
}

interface Position {
  id: string;
  cursor: number;
}

type Message =
  | ({ type: "ready" } & Position)
  | { type: "chunk"; id?: string; cursor: number }
  | { type: "resize"; cols: number; rows: number }
  | { type: "exit"; code: number; reason?: string }
  | { type: "error"; message: string };

/** A page cannot pause a WebSocket. With this many bytes left to draw, it reconnects and skips to the latest screen. */
const maxBacklog = 2 << 20;

/** The activity session's lines are up to this long. A narrower terminal would wrap them, and spoil their margin. */
const activityCols = 80;

/** Shows a session until the session ends. After a broken connection, it reconnects and continues at the same byte. */
export class Attachment {
  readonly terminal: Terminal;
  private readonly fit = new FitAddon();
  private readonly stopped = new AbortController();
  private socket?: WebSocket;
  private ticket?: string;
  /** Where the next connection continues. No output has the ID `none`, so the node starts with the whole screen. */
  private position: Position = { id: "none", cursor: 0 };
  private backlog = 0;
  private failures = 0;

  constructor(
    parent: HTMLElement,
    private readonly target: Target,
    private readonly report: (state: ConnectionState) => void,
  ) {
    this.terminal = openScreen(parent, target.control);
    this.terminal.loadAddon(this.fit);
    this.terminal.onData((text) => this.send(new TextEncoder().encode(text)));
    this.terminal.onBinary((text) => this.send(Uint8Array.from(text, (c) => c.charCodeAt(0))));
    const observer = new ResizeObserver(() => {
      if (parent.clientWidth === 0) return; // The element has been removed from the page.
      if (target.session === "activity")
        this.terminal.resize(Math.max(this.availableSize().cols, activityCols), this.availableSize().rows);
      else if (target.control) this.send(JSON.stringify({ type: "resize", ...this.availableSize() }));
    });
    observer.observe(parent);
    const { signal } = this.stopped;
    signal.addEventListener("abort", () => observer.disconnect());
    // A connection that died while a laptop slept may never report that it is closed.
    addEventListener("online", () => this.drop(), { signal });
    document.addEventListener("visibilitychange", () => document.hidden || this.drop(), { signal });
    this.connect();
  }

  close(): void {
    this.stopped.abort();
    this.drop();
    this.terminal.dispose();
  }

  private availableSize(): { cols: number; rows: number } {
    const { cols, rows } = this.fit.proposeDimensions() ?? {};
    return { cols: Math.min(cols || 80, 1000), rows: Math.min(rows || 24, 500) };
  }

  private send(data: string | Uint8Array<ArrayBuffer>): void {
    if (this.socket?.readyState === WebSocket.OPEN) this.socket.send(data);
  }

  private async connect(): Promise<void> {
    if (this.stopped.signal.aborted) return;
    const { sandbox, session, shell = "bash", control } = this.target;
    try {
      this.ticket ??= (
        await call<{ ticket: string }>("POST", sandboxPath(sandbox, "/tickets"), {
          session,
          mode: control ? "control" : "watch",
          ttl: "12h",
        })
      ).ticket;
    } catch (error) {
      return error instanceof Problem && [400, 403, 404].includes(error.status)
        ? this.end(error.message)
        : this.retry();
    }
    if (this.stopped.signal.aborted) return;
    const { cols, rows } = this.availableSize();
    const query = {
      ticket: this.ticket,
      shell,
      sizes: "true",
      cols: `${cols}`,
      rows: `${rows}`,
      id: this.position.id,
      cursor: `${this.position.cursor}`,
    };
    const socket = (this.socket = new WebSocket(
      new URL(sandboxPath(sandbox, "/terminal", query), location.href.replace(/^http/, "ws")),
    ));
    let next = this.position;
    socket.binaryType = "arraybuffer";
    socket.onclose = () => this.drop();
    socket.onmessage = ({ data }: MessageEvent<string | ArrayBuffer>) => {
      if (typeof data !== "string") return this.draw(new Uint8Array(data), next);
      const message: Message = JSON.parse(data);
      if (message.type === "chunk") next = { id: message.id ?? this.position.id, cursor: message.cursor };
      else this.handle(message);
    };
  }

  private draw(data: Uint8Array, end: Position): void {
    this.position = end;
    this.backlog += data.length;
    this.terminal.write(data, () => (this.backlog -= data.length));
    if (this.backlog > maxBacklog + data.length) {
      this.position = { id: "none", cursor: 0 };
      this.drop();
    }
  }

  private handle(message: Message): void {
    switch (message.type) {
      case "ready":
        this.position = { id: message.id, cursor: message.cursor };
        this.failures = 0;
        return this.report({ state: "live" });
      case "resize":
        return resize(this.terminal, message.cols, message.rows);
      case "error":
        return this.report({ state: "live", detail: message.message });
      case "exit":
        return this.end(message.reason ? `Ended: ${message.reason}` : `Exited with ${message.code}`);
    }
  }

  private end(detail: string): void {
    this.stopped.abort();
    this.report({ state: "ended", detail });
  }

  private drop(): void {
    if (!this.socket) return;
    this.socket.onclose = this.socket.onmessage = null;
    this.socket.close();
    this.socket = undefined;
    this.retry();
  }

  private retry(): void {
    if (this.stopped.signal.aborted) return;
    // A browser does not say why a WebSocket was refused, so assume that the ticket has expired.
    if (this.failures > 0) this.ticket = undefined;
    this.report({ state: "connecting" });
    setTimeout(() => this.terminal.write("", () => this.connect()), Math.min(50 * 3 ** this.failures++, 3000));
  }
}
