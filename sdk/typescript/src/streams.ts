import { Broken, errorOf } from "./errors.js";
import { parseExactly } from "./json.js";
import { stallMs, transient, type Link } from "./transport.js";

/** Reads a body, and closes it if the reader leaves early. */
export async function* chunks(response: Response): AsyncGenerator<Uint8Array> {
  const reader = response.body!.getReader();
  let stalled = false;
  try {
    for (;;) {
      const timer = setTimeout(() => ((stalled = true), reader.cancel()), stallMs);
      const { done, value } = await reader.read().finally(() => clearTimeout(timer));
      if (stalled) throw new Error(`the node sent nothing for ${stallMs} ms`);
      if (done) return;
      yield value;
    }
  } catch (error) {
    throw new Broken(true, error);
  } finally {
    reader.cancel().catch(() => {});
  }
}

/** Reads a node's server-sent events, up to the one named `last`. An `error` event is thrown. */
export async function* events<T>(response: Response, last?: string): AsyncGenerator<[name: string, data: T]> {
  const text = new TextDecoder();
  let [unfinished, name] = ["", ""];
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
  // The end of the body comes first, so that its connection can be used again.
  if (!final) throw new Broken(true, "the stream ended early");
  yield final;
}

/** Calls `from` again whenever what it returns breaks off. That must go on where the last left off. */
export async function* resuming<T>(
  link: Link,
  signal: AbortSignal | undefined,
  from: () => AsyncIterable<T>,
): AsyncGenerator<T> {
  for (let patience = link.transport.patience(signal); ;) {
    let moved = false;
    try {
      for await (const item of from()) {
        moved = true;
        yield item;
      }
      return;
    } catch (error) {
      signal?.throwIfAborted();
      // What has no status and is not Broken comes from a series of attempts that has already given up.
      if (!transient(error) || (error as { status?: number }).status === 0) throw error;
      if (moved) patience = link.transport.patience(signal);
      await patience(error);
    }
  }
}
