import { decoder, gather, toBytes } from "./bytes.js";
import { ConflictError, is } from "./errors.js";
import type { Change, FileInfo } from "./generated/wire.js";
import { chunks, events, resuming } from "./streams.js";
import { call, open, pages, type Link } from "./transport.js";

interface WriteOptions {
  /** Permission bits, such as `0o755`. */
  mode?: number;
  /** Fail with a ConflictError if the file exists. */
  exclusive?: boolean;
  signal?: AbortSignal;
}

/** A sandbox's files. A relative path starts at `/workspace`. */
export class Files {
  /** @internal */
  constructor(private readonly link: Link) {}

  read(path: string): Promise<Uint8Array> {
    return gather(this.stream(path));
  }

  /** Reads a file as UTF-8. */
  async readText(path: string): Promise<string> {
    return decoder().decode(await this.read(path));
  }

  /**
   * Reads a file a piece at a time. If the connection breaks it goes on at the same byte, unless the file has changed.
   */
  stream(path: string, { signal }: { signal?: AbortSignal } = {}): AsyncGenerator<Uint8Array> {
    const { link } = this;
    let [offset, etag] = [0, ""];
    return resuming(link, signal, async function* () {
      // The last byte comes again, since a range cannot be empty.
      let skip = Math.min(offset, 1);
      const response = await open(link, {
        method: "GET",
        path: "/files",
        query: { path },
        signal,
        headers: skip ? { Range: `bytes=${offset - 1}-`, "If-Range": etag } : undefined,
      });
      if (skip && response.status !== 206) {
        await response.body?.cancel();
        throw new ConflictError(
          "precondition_failed",
          `${path} changed while a broken download of it was resumed; read it again`,
        );
      }
      etag = response.headers.get("ETag") ?? "";
      for await (const chunk of chunks(response)) {
        const fresh = chunk.subarray(skip);
        [offset, skip] = [offset + fresh.length, Math.max(skip - chunk.length, 0)];
        if (fresh.length > 0) yield fresh;
      }
    });
  }

  /** Replaces a file at once, and makes its parents. A string is written as UTF-8. */
  write(
    path: string,
    content: string | Uint8Array | Blob | ReadableStream<Uint8Array>,
    { mode, exclusive, signal }: WriteOptions = {},
  ): Promise<void> {
    const body = typeof content === "string" || content instanceof Uint8Array ? toBytes(content) : content;
    const query = { path, mode: mode?.toString(8).padStart(3, "0") };
    return call(this.link, {
      method: "PUT",
      path: "/files",
      query,
      body,
      signal,
      creates: true,
      confirm: body instanceof ReadableStream,
      headers: exclusive ? { "If-None-Match": "*" } : undefined,
    });
  }

  async list(path = "."): Promise<FileInfo[]> {
    const all: FileInfo[] = [];
    for await (const entry of pages<FileInfo>(this.link, { method: "GET", path: "/dir", query: { path } }, "entries"))
      all.push(entry);
    return all;
  }

  stat(path: string): Promise<FileInfo> {
    return call(this.link, { method: "GET", path: "/stat", query: { path } });
  }

  exists(path: string): Promise<boolean> {
    return this.stat(path).then(
      () => true,
      (error) => (is(error, "file_not_found", "not_directory", "sandbox_not_found") ? false : Promise.reject(error)),
    );
  }

  /** Makes a directory and its parents. */
  mkdir(path: string): Promise<void> {
    return call(this.link, { method: "PUT", path: "/dir", query: { path }, safe: true, creates: true });
  }

  rename(from: string, to: string): Promise<void> {
    return call(this.link, { method: "POST", path: "/rename", json: { from, to } });
  }

  remove(path: string, { recursive }: { recursive?: boolean } = {}): Promise<void> {
    return call(this.link, { method: "DELETE", path: "/files", query: { path, recursive } });
  }
}

/**
 * The changes at and below a path. After one of type `overflow`, as when it has had to connect again, list the files
 * afresh.
 */
export interface Watcher extends AsyncIterable<Change>, Disposable {
  close(): void;
}

/** @internal */
export async function watch(link: Link, path: string): Promise<Watcher> {
  const stop = new AbortController();
  const start = (): Promise<Response> =>
    open(link, { method: "GET", path: "/watch", query: { path }, signal: stop.signal });
  let first: Response | undefined = await start();
  async function* changes(): AsyncGenerator<Change> {
    const [response, again] = [first ?? (await start()), !first];
    first = undefined;
    if (again) yield { type: "overflow", path };
    for await (const [, change] of events<Change>(response)) yield change;
  }
  const close = (): void => stop.abort();
  async function* untilClosed(): AsyncGenerator<Change> {
    try {
      yield* resuming(link, stop.signal, changes);
    } catch (error) {
      if (!stop.signal.aborted) throw error;
    } finally {
      close();
    }
  }
  const all = untilClosed();
  return { close, [Symbol.dispose]: close, [Symbol.asyncIterator]: () => all };
}
