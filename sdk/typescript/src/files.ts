import { decoder, gather, toBytes } from "./bytes.js";
import { ConflictError, hasCode } from "./errors.js";
import * as routes from "./generated/routes.js";
import type { Change, FileInfo } from "./generated/wire.js";
import type { SandboxSender } from "./sandbox-sender.js";
import { chunks, events, resuming } from "./streams.js";
import { call, list, open } from "./transport.js";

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
  constructor(private readonly sender: SandboxSender) {}

  read(path: string): Promise<Uint8Array> {
    return gather(this.stream(path));
  }

  /** Reads a file as UTF-8. */
  async readText(path: string): Promise<string> {
    return decoder().decode(await this.read(path));
  }

  /**
   * Reads a file in chunks. If the connection breaks, the stream continues at the same byte. If the file has changed by
   * then, the stream fails with a ConflictError.
   */
  stream(path: string, { signal }: { signal?: AbortSignal } = {}): AsyncGenerator<Uint8Array> {
    const { sender } = this;
    let offset = 0;
    let etag = "";
    return resuming(sender, signal, async function* () {
      // A range cannot be empty, so a resumed download starts one byte early. That byte is skipped.
      let skip = Math.min(offset, 1);
      const response = await open(sender, {
        ...routes.readFile(sender.name, { path }),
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
        offset += fresh.length;
        skip = Math.max(skip - chunk.length, 0);
        if (fresh.length > 0) yield fresh;
      }
    });
  }

  /** Replaces a file atomically, and creates its parent directories. A string is written as UTF-8. */
  write(
    path: string,
    content: string | Uint8Array | Blob | ReadableStream<Uint8Array>,
    { mode, exclusive, signal }: WriteOptions = {},
  ): Promise<void> {
    const body = typeof content === "string" || content instanceof Uint8Array ? toBytes(content) : content;
    const query = { path, mode: mode?.toString(8).padStart(3, "0") };
    return call(this.sender, {
      ...routes.writeFile(this.sender.name, query),
      body,
      signal,
      createsSandbox: true,
      checkExists: body instanceof ReadableStream,
      headers: exclusive ? { "If-None-Match": "*" } : undefined,
    });
  }

  list(path = "."): Promise<FileInfo[]> {
    return list(this.sender, routes.listDir(this.sender.name, { path }));
  }

  stat(path: string): Promise<FileInfo> {
    return call(this.sender, routes.statFile(this.sender.name, { path }));
  }

  exists(path: string): Promise<boolean> {
    return this.stat(path).then(
      () => true,
      (error) =>
        hasCode(error, "file_not_found", "not_directory", "sandbox_not_found") ? false : Promise.reject(error),
    );
  }

  /** Makes a directory and its parents. */
  mkdir(path: string): Promise<void> {
    return call(this.sender, { ...routes.makeDir(this.sender.name, { path }), repeatable: true, createsSandbox: true });
  }

  rename(from: string, to: string): Promise<void> {
    return call(this.sender, routes.renameFile(this.sender.name, { from, to }));
  }

  remove(path: string, { recursive }: { recursive?: boolean } = {}): Promise<void> {
    return call(this.sender, routes.deleteFile(this.sender.name, { path, recursive }));
  }
}

/**
 * The changes at and below a path. A change of type `overflow` means that changes were lost, as after a broken
 * connection; list the files again then.
 */
export interface Watcher extends AsyncIterable<Change>, Disposable {
  close(): void;
}

/** @internal */
export async function watch(sender: SandboxSender, path: string): Promise<Watcher> {
  const stop = new AbortController();
  const start = (): Promise<Response> => open(sender, { ...routes.watch(sender.name, { path }), signal: stop.signal });
  let first: Response | undefined = await start();
  async function* changes(): AsyncGenerator<Change> {
    const reconnected = !first;
    const response = first ?? (await start());
    first = undefined;
    if (reconnected) yield { type: "overflow", path };
    for await (const [, change] of events<Change>(response)) yield change;
  }
  const close = (): void => stop.abort();
  async function* untilClosed(): AsyncGenerator<Change> {
    try {
      yield* resuming(sender, stop.signal, changes);
    } catch (error) {
      if (!stop.signal.aborted) throw error;
    } finally {
      close();
    }
  }
  const all = untilClosed();
  return { close, [Symbol.dispose]: close, [Symbol.asyncIterator]: () => all };
}
