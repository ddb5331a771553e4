import { fromBase64, toBytes } from "./bytes.js";
import { is, WaitTimeoutError } from "./errors.js";
import type { Logs, ProcessInfo } from "./generated/wire.js";
import { segment } from "./place.js";
import { Printer, type Output } from "./runs.js";
import { events, resuming } from "./streams.js";
import { call, open, type Link } from "./transport.js";

interface WaitOptions {
  timeoutMs?: number;
  signal?: AbortSignal;
}

/** No request of a wait is longer, so that no proxy takes it for dead. */
const sliceMs = 30_000;

/**
 * A command in the background. Its ID is never reused, so once the sandbox's processes are lost every call is a
 * NotFoundError.
 */
export class Process {
  private readonly path: string;

  /** @internal */
  constructor(
    private readonly link: Link,
    readonly id: string,
    readonly pid: number,
  ) {
    this.path = `/processes/${segment(id)}`;
  }

  info(): Promise<ProcessInfo> {
    return call(this.link, { method: "GET", path: this.path });
  }

  /** Waits, by default for a minute, until a TCP port takes connections. */
  async waitForPort(port: number, options?: WaitOptions): Promise<void> {
    await this.wait({ port }, `port ${port} did not open`, { timeoutMs: 60_000, ...options });
  }

  /**
   * Waits, by default for a minute, for a line that has some text or matches an expression, which RE2 must understand.
   * Returns the line.
   */
  async waitForLog(pattern: string | RegExp, options?: WaitOptions): Promise<string> {
    const log =
      typeof pattern === "string"
        ? pattern.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")
        : (pattern.ignoreCase ? "(?i)" : "") + pattern.source;
    return (await this.wait({ log }, `no line matched ${pattern}`, { timeoutMs: 60_000, ...options })).line ?? "";
  }

  /** Waits, by default for ever, until it ends. */
  waitForExit(options: WaitOptions = {}): Promise<ProcessInfo> {
    return this.wait({ exit: true }, "the process did not exit", options);
  }

  private async wait(
    until: object,
    failure: string,
    { timeoutMs = Infinity, signal }: WaitOptions,
  ): Promise<ProcessInfo & { line?: string }> {
    for (const deadline = performance.now() + timeoutMs; ;) {
      const slice = Math.ceil(Math.min(Math.max(deadline - performance.now(), 1), sliceMs));
      try {
        return await call(this.link, {
          method: "POST",
          path: `${this.path}/wait`,
          json: { ...until, timeoutMs: slice },
          safe: true,
          signal,
        });
      } catch (error) {
        if (!is(error, "wait_timeout")) throw error;
        if (performance.now() >= deadline)
          throw new WaitTimeoutError(error.code, `${failure} within ${timeoutMs} ms`, error.status);
      }
    }
  }

  /** Returns what it has printed so far. */
  logs(offset = 0): Promise<Logs> {
    return call(this.link, { method: "GET", path: `${this.path}/logs`, query: { offset } });
  }

  /**
   * Follows its output until it exits, and goes on at the same byte if the connection breaks. A jump in `offset` is
   * output that was no longer kept.
   */
  streamLogs({ offset = 0, signal }: { offset?: number; signal?: AbortSignal } = {}): AsyncGenerator<
    Output & { offset: number }
  > {
    const [{ link, path }, printer] = [this, new Printer()];
    return resuming(link, signal, async function* () {
      const response = await open(link, {
        method: "GET",
        path: `${path}/logs`,
        query: { offset },
        headers: { Accept: "text/event-stream" },
        signal,
      });
      for await (const [type, chunk] of events<{ data: string; offset: number }>(response, "exit")) {
        if (type !== "stdout" && type !== "stderr") continue;
        const data = fromBase64(chunk.data);
        offset = chunk.offset + data.length;
        yield { ...printer.print(type, data), offset: chunk.offset };
      }
      for (const output of printer.finish()) yield { ...output, offset };
    });
  }

  /** Gives it input, and with `close` ends that. */
  write(data: string | Uint8Array, { close }: { close?: boolean } = {}): Promise<void> {
    return call(this.link, { method: "POST", path: `${this.path}/stdin`, query: { close }, body: toBytes(data) });
  }

  /** Signals it and its group. */
  kill(signal = "SIGTERM"): Promise<void> {
    return call(this.link, { method: "POST", path: `${this.path}/signal`, json: { signal } });
  }
}
