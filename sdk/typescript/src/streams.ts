import { stallMs } from "./backoff.js";
import { ConnectionFailure, errorOf, isTransient } from "./errors.js";
import { parseExactly } from "./json.js";
import type { Sender } from "./transport.js";

/** Reads a body, and closes it if the reader leaves early. */
export async function* chunks(response: Response): AsyncGenerator<Uint8Array> {
  const reader = response.body!.getReader();
  let stalled = false;
  try {
    for (;;) {
      const timer = setTimeout(() => {
        stalled = true;
        reader.cancel();
      }, stallMs);
      const { done, value } = await reader.read().finally(() => clearTimeout(timer));
      if (stalled) throw new Error(`the node sent nothing for ${stallMs} ms`);
      if (done) return;
      yield value;
    }
  } catch (error) {
    throw new ConnectionFailure(true, error);
  } finally {
    reader.cancel().catch(() => {});
  }
}

/** Reads a node's server-sent events, up to the one named `last`. An `error` event is thrown. */
export async function* events<T>(response: Response, last?: string): AsyncGenerator<[name: string, data: T]> {
  const text = new TextDecoder();
  let unfinished = "";
  let name = "";
  let final: [string, T] | undefined;
  for await (const chunk of chunks(response)) {
    const lines = text.decode(chunk, { stream: true }).split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop()!;
    for (const line of lines) {
      if (line.startsWith("event: ")) name = line.slice(7);
      if (!line.startsWith("data: ")) continue;
      const data = parseExactly(line.slice(6));
      if (name === "error") throw errorOf(data);
      if (name === last) final = [name, data];
      else yield [name, data];
    }
  }
  // The last event is held back until the body has ended, so that the connection can be used again.
  if (!final) throw new ConnectionFailure(true, "the stream ended early");
  yield final;
}

/** Calls `read` again whenever its connection breaks. Each call must continue where the last call stopped. */
export async function* resuming<T>(
  sender: Sender,
  signal: AbortSignal | undefined,
  read: () => AsyncIterable<T>,
): AsyncGenerator<T> {
  let backoff = sender.transport.newBackoff(signal);
  for (;;) {
    let progressed = false;
    try {
      for await (const item of read()) {
        progressed = true;
        yield item;
      }
      return;
    } catch (error) {
      signal?.throwIfAborted();
      // An error with status 0 comes from a series of attempts that has already given up.
      if (!isTransient(error) || (error as { status?: number }).status === 0) throw error;
      if (progressed) backoff = sender.transport.newBackoff(signal);
      await backoff.wait(error);
    }
  }
}
