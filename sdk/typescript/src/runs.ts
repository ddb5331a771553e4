import { decoder, fromBase64, toBase64 } from "./bytes.js";
import { Broken, errorOf, InvalidRequestError, UnavailableError } from "./errors.js";
import type { Exec, ExecResult, Result, Run } from "./generated/wire.js";
import { parseExactly } from "./json.js";
import { connect, type Socket } from "./socket.js";
import { events } from "./streams.js";
import { call, open, unknownOutcome, type Link, type Request } from "./transport.js";

/** A piece of what was printed. `text` holds back a character until all its bytes have come. */
export interface Output {
  type: "stdout" | "stderr";
  data: Uint8Array;
  text: string;
}

/** A stream is output, and then one result, whose own `stdout` and `stderr` are empty. */
export type StreamEvent<R> = Output | { type: "result"; result: R };

type Binding = (...args: never[]) => unknown;

/** What code finds in `env`: a function, an object of them, or `true` for a binding that the operator registered. */
export type Bindings = Record<string, Binding | Record<string, Binding> | true>;

interface CallOptions {
  onStdout?(text: string): void;
  onStderr?(text: string): void;
  /** With this the work goes on if the connection breaks, and its answer is fetched through another. */
  idempotencyKey?: string;
  /** Cancels the work, unless that has a key. */
  signal?: AbortSignal;
}

export interface RunOptions extends Omit<Run, "code" | "bindings">, CallOptions {
  bindings?: Bindings;
}

export interface ExecOptions extends Omit<Exec, "command" | "argv" | "stdin" | "stdinBase64">, CallOptions {
  stdin?: string | Uint8Array;
}

/** As in a node's own JSON answers. */
const maxKept = 1 << 20;

/** @internal Turns the two streams' bytes into Outputs. */
export class Printer {
  private readonly decoders = { stdout: decoder(), stderr: decoder() };

  print(type: Output["type"], data: Uint8Array): Output {
    return { type, data, text: this.decoders[type].decode(data, { stream: true }) };
  }

  /** Gives what is left of characters that were never finished. */
  finish(): Output[] {
    return (["stdout", "stderr"] as const)
      .map((type) => ({ type, data: new Uint8Array(), text: this.decoders[type].decode() }))
      .filter(({ text }) => text);
  }
}

/** @internal A run or an exec. */
export class Job<R extends Result | ExecResult> {
  private readonly request: Request;
  private readonly listeners: Partial<Record<Output["type"], (text: string) => void>>;
  private readonly functions = new Map<string, (...args: unknown[]) => unknown>();

  constructor(
    private readonly link: Link,
    path: string,
    { onStdout, onStderr, idempotencyKey, signal, bindings, ...fields }: RunOptions & (Pick<Run, "code"> | Exec),
  ) {
    const granted: string[] = [];
    for (const [name, binding] of Object.entries(bindings ?? {})) {
      const members =
        typeof binding === "object"
          ? Object.entries(binding).map(([method, fn]) => [`${name}.${method}`, fn] as const)
          : [[name, binding] as const];
      for (const [whole, fn] of members) {
        granted.push(whole);
        if (typeof fn === "function") this.functions.set(whole, (...args) => Reflect.apply(fn, binding, args));
      }
    }
    if (idempotencyKey && this.functions.size > 0)
      throw new InvalidRequestError(
        "invalid_request",
        "a run that calls your functions ends with its connection, so it cannot have an idempotencyKey",
      );
    const json = bindings ? { ...fields, bindings: granted } : fields;
    this.listeners = { stdout: onStdout, stderr: onStderr };
    this.request = {
      method: "POST",
      path,
      json,
      signal,
      creates: true,
      safe: !!idempotencyKey,
      headers: idempotencyKey ? { "Idempotency-Key": idempotencyKey } : undefined,
    };
  }

  /** A plain request is the faster, but only a stream has heartbeats for a long wait. */
  async outcome(brief: boolean): Promise<R> {
    if (brief && this.functions.size === 0 && !this.listeners.stdout && !this.listeners.stderr)
      return call<R>(this.link, this.request);
    const kept = { stdout: "", stderr: "" };
    let truncated = false;
    for await (const event of this.stream()) {
      if (event.type === "result") return { ...event.result, ...kept, truncated: truncated || event.result.truncated };
      const room = maxKept - kept[event.type].length;
      kept[event.type] += event.text.slice(0, room);
      truncated ||= event.text.length > room;
    }
    throw new Error("a stream ends with its result");
  }

  async *stream(): AsyncGenerator<StreamEvent<R>> {
    const { signal, safe: keyed } = this.request;
    const [printer, delivered] = [new Printer(), { stdout: 0, stderr: 0 }];
    const tell = (output: Output): Output => (output.text && this.listeners[output.type]?.(output.text), output);
    let broke = false;
    for (const patience = this.link.transport.patience(signal); ;) {
      const received = { stdout: 0, stderr: 0 }; // a repeat starts from the first byte
      const source = await (this.functions.size > 0 ? this.overSocket() : this.overEvents()).catch((error) => {
        throw broke && error instanceof UnavailableError ? unknownOutcome(error) : error;
      });
      try {
        for await (const [type, data] of source) {
          if (type === "result") {
            yield* printer.finish().map(tell);
            return yield { type, result: data as R };
          }
          const bytes = fromBase64((data as { data: string }).data);
          const fresh = bytes.subarray(Math.max(delivered[type] - received[type], 0));
          received[type] += bytes.length;
          delivered[type] += fresh.length;
          if (fresh.length > 0) yield tell(printer.print(type, fresh));
        }
      } catch (error) {
        signal?.throwIfAborted();
        if (error instanceof Broken && !keyed) throw unknownOutcome(error);
        if (!(
          error instanceof Broken ||
          (error instanceof UnavailableError && delivered.stdout + delivered.stderr === 0)
        ))
          throw error;
        broke ||= error instanceof Broken;
        await patience(error, true);
      }
    }
  }

  private async overEvents(): Promise<Source> {
    return events(
      await open(this.link, { ...this.request, headers: { ...this.request.headers, Accept: "text/event-stream" } }),
      "result",
    ) as Source;
  }

  private async overSocket(): Promise<Source> {
    const { link, request } = this;
    const text = JSON.stringify(request.json);
    const socket = await link.perform({ ...request, safe: true, confirm: true }, (url) =>
      connect(link.transport, url, request.signal),
    );
    socket.send(text);
    return this.converse(socket);
  }

  private async *converse(socket: Socket): Source {
    try {
      for await (const text of socket.messages) {
        const message = parseExactly(text as string);
        if (message.type === "error") throw errorOf(message.error);
        if (message.type === "call") this.answer(message).then(socket.send);
        if (message.type === "result") yield ["result", message.result];
        if (message.type === "stdout" || message.type === "stderr") yield [message.type, message];
      }
    } finally {
      socket.close();
    }
  }

  private async answer({
    id,
    binding,
    method,
    args,
  }: {
    id: number;
    binding: string;
    method: string;
    args: unknown[];
  }): Promise<string> {
    const name = method ? `${binding}.${method}` : binding;
    try {
      const fn = this.functions.get(name);
      return JSON.stringify(fn ? { id, result: await fn(...args) } : { id, error: `${name} is not a function` });
    } catch (error) {
      return JSON.stringify({ id, error: error instanceof Error ? error.message : String(error) });
    }
  }
}

type Source = AsyncGenerator<[type: Output["type"] | "result", data: unknown]>;

/** @internal */
export function run(link: Link, path: string, code: string, options: RunOptions = {}): Promise<Result> {
  return new Job<Result>(link, path, { ...options, code }).outcome((options.timeoutMs ?? 0) <= 30_000);
}

/** @internal A string is a line for bash, and a list is a program with its arguments. */
export function commandFields<O extends { stdin?: string | Uint8Array }>(
  command: string | string[],
  { stdin, ...options }: O,
): Omit<O, "stdin"> & Exec {
  return {
    ...options,
    ...(typeof command === "string" ? { command } : { argv: command }),
    ...(stdin instanceof Uint8Array ? { stdinBase64: toBase64(stdin) } : { stdin }),
  };
}
