import { decoder, fromBase64, toBase64 } from "./bytes.js";
import { asOutcomeUnknown, ConnectionFailure, errorOf, InvalidRequestError, UnavailableError } from "./errors.js";
import type { Exec, ExecResult, Result, Run } from "./generated/wire.js";
import { parseExactly } from "./json.js";
import { asEvents, type Request } from "./request.js";
import { connect, type Socket } from "./socket.js";
import { events } from "./streams.js";
import { call, open, type Sender } from "./transport.js";

/** A chunk of output. If a character is split between chunks, `text` has it in the chunk that completes it. */
export interface Output {
  type: "stdout" | "stderr";
  data: Uint8Array;
  text: string;
}

/** A stream gives output and then one result. That result's own `stdout` and `stderr` are empty. */
export type StreamEvent<R> = Output | { type: "result"; result: R };

type Binding = (...args: never[]) => unknown;

/** What code finds in `env`: a function, an object of functions, or `true` for an operator's binding. */
export type Bindings = Record<string, Binding | Record<string, Binding> | true>;

interface CallOptions {
  onStdout?(text: string): void;
  onStderr?(text: string): void;
  /** With a key, the work goes on if the connection breaks. The SDK then fetches the result over a new connection. */
  idempotencyKey?: string;
  /** Cancels the work, unless the work has an `idempotencyKey`. */
  signal?: AbortSignal;
}

export interface RunOptions extends Omit<Run, "code" | "bindings">, CallOptions {
  bindings?: Bindings;
}

export interface ExecOptions extends Omit<Exec, "command" | "argv" | "stdin" | "stdinBase64">, CallOptions {
  stdin?: string | Uint8Array;
}

/** How much of each output a result holds. A node's own JSON responses have the same limit. */
const maxKept = 1 << 20;

/**
 * @internal The longest wait that is sent as a plain request. A plain request is faster than a stream, but only a
 * stream has heartbeats, without which a proxy may take a long wait for a dead connection.
 */
export const maxPlainMs = 30_000;

/** @internal Decodes the bytes of stdout and stderr, in which a character may be split between two chunks. */
export class OutputDecoder {
  private readonly decoders = { stdout: decoder(), stderr: decoder() };

  decode(type: Output["type"], data: Uint8Array): Output {
    return { type, data, text: this.decoders[type].decode(data, { stream: true }) };
  }

  /** Returns what is left of any character that was never finished. */
  finish(): Output[] {
    return (["stdout", "stderr"] as const)
      .map((type) => ({ type, data: new Uint8Array(), text: this.decoders[type].decode() }))
      .filter(({ text }) => text);
  }
}

/** The caller's functions that a run can call, by names such as "db" and "db.query". */
type Functions = Map<string, (...args: unknown[]) => unknown>;

/** Returns the names of all the bindings, and the functions of those that the caller implements. */
function flattenBindings(bindings: Bindings): { names: string[]; functions: Functions } {
  const names: string[] = [];
  const functions: Functions = new Map();
  for (const [name, binding] of Object.entries(bindings)) {
    const members =
      typeof binding === "object"
        ? Object.entries(binding).map(([method, fn]) => [`${name}.${method}`, fn] as const)
        : [[name, binding] as const];
    for (const [fullName, fn] of members) {
      names.push(fullName);
      if (typeof fn === "function") functions.set(fullName, (...args) => Reflect.apply(fn, binding, args));
    }
  }
  return { names, functions };
}

/** How a job is sent. */
interface Delivery {
  /** The job is short enough for a plain request. */
  brief?: boolean;
  /** Set if the code can call the caller's functions. The job then goes over the WebSocket that `upgrade` opens. */
  socket?: { upgrade: Request; functions: Functions };
}

/** @internal One run or one command. */
export class Job<R extends Result | ExecResult> {
  private readonly request: Request<R>;
  private readonly listeners: Partial<Record<Output["type"], (text: string) => void>>;

  constructor(
    private readonly sender: Sender,
    post: Request<R>,
    { onStdout, onStderr, idempotencyKey, signal }: CallOptions,
    private readonly delivery: Delivery = {},
  ) {
    if (idempotencyKey && delivery.socket)
      throw new InvalidRequestError(
        "invalid_request",
        "a run that calls your functions ends with its connection, so it cannot have an idempotencyKey",
      );
    this.listeners = { stdout: onStdout, stderr: onStderr };
    this.request = {
      ...post,
      signal,
      createsSandbox: true,
      repeatable: !!idempotencyKey,
      headers: idempotencyKey ? { "Idempotency-Key": idempotencyKey } : undefined,
    };
  }

  /** Carries out the job, and returns the result with the output in it. */
  async result(): Promise<R> {
    const { brief, socket } = this.delivery;
    if (brief && !socket && !this.listeners.stdout && !this.listeners.stderr) return call(this.sender, this.request);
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

  /**
   * Carries out the job, and yields its output and then its result. The job is started again only where that cannot
   * run it twice: with an idempotency key, or after a node has refused the job.
   */
  async *stream(): AsyncGenerator<StreamEvent<R>> {
    const { signal, repeatable } = this.request;
    const outputs = new OutputDecoder();
    const delivered = { stdout: 0, stderr: 0 };
    const notify = (output: Output): Output => {
      if (output.text) this.listeners[output.type]?.(output.text);
      return output;
    };
    const backoff = this.sender.transport.newBackoff(signal);
    let mayHaveRun = false;
    for (;;) {
      const received = { stdout: 0, stderr: 0 }; // A node replays a repeated request from the first byte.
      const source = await this.start().catch((error) => {
        throw mayHaveRun && error instanceof UnavailableError ? asOutcomeUnknown(error) : error;
      });
      try {
        for await (const [type, data] of source) {
          if (type === "result") {
            yield* outputs.finish().map(notify);
            return yield { type, result: data as R };
          }
          const bytes = fromBase64((data as { data: string }).data);
          const fresh = bytes.subarray(Math.max(delivered[type] - received[type], 0));
          received[type] += bytes.length;
          delivered[type] += fresh.length;
          if (fresh.length > 0) yield notify(outputs.decode(type, fresh));
        }
      } catch (error) {
        signal?.throwIfAborted();
        const broke = error instanceof ConnectionFailure;
        if (broke && !repeatable) throw asOutcomeUnknown(error);
        const refusedBeforeOutput = error instanceof UnavailableError && delivered.stdout + delivered.stderr === 0;
        if (!broke && !refusedBeforeOutput) throw error;
        mayHaveRun ||= broke;
        await backoff.wait(error, true);
      }
    }
  }

  private async start(): Promise<Source> {
    const { sender, request } = this;
    if (!this.delivery.socket) return events(await open(sender, asEvents(request)), "result") as Source;
    const { upgrade, functions } = this.delivery.socket;
    const { signal } = request;
    const run = JSON.stringify(request.json);
    const socket = await sender.perform({ ...upgrade, signal, createsSandbox: true, checkExists: true }, (url) =>
      connect(sender.transport, url, signal),
    );
    socket.send(run);
    return serveSocket(socket, functions);
  }
}

/** The events of one attempt. */
type Source = AsyncGenerator<[type: Output["type"] | "result", data: unknown]>;

/** Answers the code's calls, and yields the run's output and result. */
async function* serveSocket(socket: Socket, functions: Functions): Source {
  try {
    for await (const text of socket.messages) {
      const message = parseExactly(text as string);
      if (message.type === "error") throw errorOf(message.error);
      if (message.type === "call") callBinding(functions, message).then(socket.send);
      if (message.type === "result") yield ["result", message.result];
      if (message.type === "stdout" || message.type === "stderr") yield [message.type, message];
    }
  } finally {
    socket.close();
  }
}

interface BindingCall {
  id: number;
  binding: string;
  method: string;
  args: unknown[];
}

/** Calls one of the caller's functions, and returns the reply for the node. It never throws. */
async function callBinding(functions: Functions, { id, binding, method, args }: BindingCall): Promise<string> {
  const name = method ? `${binding}.${method}` : binding;
  try {
    const fn = functions.get(name);
    return JSON.stringify(fn ? { id, result: await fn(...args) } : { id, error: `${name} is not a function` });
  } catch (error) {
    return JSON.stringify({ id, error: error instanceof Error ? error.message : String(error) });
  }
}

/** @internal Separates the options that are for the SDK from the fields that go to the node. */
export function splitOptions<O extends CallOptions>({ onStdout, onStderr, idempotencyKey, signal, ...fields }: O) {
  return { callOptions: { onStdout, onStderr, idempotencyKey, signal }, fields };
}

/** @internal Returns the job for a run. `post` and `upgrade` are the routes for a plain request and a WebSocket. */
export function runJob(
  sender: Sender,
  post: (run: Run) => Request<Result>,
  upgrade: Request,
  code: string,
  { bindings, ...options }: RunOptions = {},
): Job<Result> {
  const { callOptions, fields } = splitOptions(options);
  const { names, functions } = flattenBindings(bindings ?? {});
  return new Job(sender, post({ ...fields, code, bindings: bindings && names }), callOptions, {
    brief: (fields.timeoutMs ?? 0) <= maxPlainMs,
    socket: functions.size > 0 ? { upgrade, functions } : undefined,
  });
}

/** @internal Returns a command's fields. A string is a line for bash, and a list is a program with its arguments. */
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
