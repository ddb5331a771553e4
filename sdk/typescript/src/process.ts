import { fromBase64, toBytes } from "./bytes.js";
import { hasCode, WaitTimeoutError } from "./errors.js";
import * as routes from "./generated/routes.js";
import type { Logs, ProcessInfo } from "./generated/wire.js";
import { asEvents } from "./request.js";
import { maxPlainMs, OutputDecoder, type Output } from "./runs.js";
import type { SandboxSender } from "./sandbox-sender.js";
import { events, resuming } from "./streams.js";
import { call, open } from "./transport.js";

interface WaitOptions {
  timeoutMs?: number;
  signal?: AbortSignal;
}

/**
 * A command that runs in the background. Its ID is never reused, so once the sandbox's processes are lost, every method
 * fails with a NotFoundError.
 */
export class Process {
  /** @internal */
  constructor(
    private readonly sender: SandboxSender,
    readonly id: string,
    readonly pid: number,
  ) {}

  info(): Promise<ProcessInfo> {
    return call(this.sender, routes.getProcess(this.sender.name, this.id));
  }

  /** Waits until a TCP port accepts connections. The timeout is one minute by default. */
  async waitForPort(port: number, options?: WaitOptions): Promise<void> {
    await this.wait({ port }, `port ${port} did not open`, { timeoutMs: 60_000, ...options });
  }

  /**
   * Waits for a line of output that contains a string or matches an expression, and returns the line. The expression
   * must be valid in RE2. The timeout is one minute by default.
   */
  async waitForLog(pattern: string | RegExp, options?: WaitOptions): Promise<string> {
    const log =
      typeof pattern === "string"
        ? pattern.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")
        : (pattern.ignoreCase ? "(?i)" : "") + pattern.source;
    return (await this.wait({ log }, `no line matched ${pattern}`, { timeoutMs: 60_000, ...options })).line ?? "";
  }

  /** Waits until the process ends. There is no timeout by default. */
  waitForExit(options: WaitOptions = {}): Promise<ProcessInfo> {
    return this.wait({ exit: true }, "the process did not exit", options);
  }

  /** Waits in a series of short requests, because a proxy may take a long request for dead. */
  private async wait(
    until: routes.Until,
    failure: string,
    { timeoutMs = Infinity, signal }: WaitOptions,
  ): Promise<ProcessInfo & { line?: string }> {
    const deadline = performance.now() + timeoutMs;
    for (;;) {
      const sliceMs = Math.ceil(Math.min(Math.max(deadline - performance.now(), 1), maxPlainMs));
      const request = routes.waitForProcess(this.sender.name, this.id, { ...until, timeoutMs: sliceMs });
      try {
        return await call(this.sender, { ...request, repeatable: true, signal });
      } catch (error) {
        if (!hasCode(error, "wait_timeout")) throw error;
        if (performance.now() >= deadline)
          throw new WaitTimeoutError(error.code, `${failure} within ${timeoutMs} ms`, error.status);
      }
    }
  }

  /** Returns what the process has printed so far, starting at a byte offset. */
  logs(offset = 0): Promise<Logs> {
    return call(this.sender, routes.getLogs(this.sender.name, this.id, { offset }));
  }

  /**
   * Follows the process's output until the process exits. If the connection breaks, the stream continues at the same
   * byte. A jump in `offset` stands for output that the node no longer kept.
   */
  streamLogs({ offset = 0, signal }: { offset?: number; signal?: AbortSignal } = {}): AsyncGenerator<
    Output & { offset: number }
  > {
    const { sender, id } = this;
    const outputs = new OutputDecoder();
    return resuming(sender, signal, async function* () {
      const response = await open(sender, { ...asEvents(routes.getLogs(sender.name, id, { offset })), signal });
      for await (const [type, chunk] of events<{ data: string; offset: number }>(response, "exit")) {
        if (type !== "stdout" && type !== "stderr") continue;
        const data = fromBase64(chunk.data);
        offset = chunk.offset + data.length;
        yield { ...outputs.decode(type, data), offset: chunk.offset };
      }
      for (const output of outputs.finish()) yield { ...output, offset };
    });
  }

  /** Writes to the process's standard input. With `close`, it then closes the standard input. */
  write(data: string | Uint8Array, { close }: { close?: boolean } = {}): Promise<void> {
    return call(this.sender, { ...routes.writeStdin(this.sender.name, this.id, { close }), body: toBytes(data) });
  }

  /** Sends a signal to the process and its group. */
  kill(signal = "SIGTERM"): Promise<void> {
    return call(this.sender, routes.signalProcess(this.sender.name, this.id, { signal }));
  }
}
