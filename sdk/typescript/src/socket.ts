import { toBase64, toBytes } from "./bytes.js";
import { Broken } from "./errors.js";
import { connectOnNode } from "./socket-node.js";
import type { Transport } from "./transport.js";

export type Message = string | Uint8Array;

/** A WebSocket. Its messages end with Broken, however it is closed: each protocol on it has a last message. */
export interface Socket {
  messages: AsyncIterable<Message>;
  send(message: Message): void;
  close(): void;
}

/** A page cannot stop reading a WebSocket. With this much unread it is closed, and a terminal resumes later. */
const maxBacklog = 64 << 20;

export async function connect(transport: Transport, url: string, signal?: AbortSignal): Promise<Socket> {
  const socket = await (globalThis.process?.release?.name === "node"
    ? connectOnNode(url, transport.token)
    : connectInPage(transport, url));
  const close = (): void => {
    signal?.removeEventListener("abort", close);
    socket.close();
  };
  signal?.addEventListener("abort", close);
  if (signal?.aborted) close();
  signal?.throwIfAborted();
  return { ...socket, close };
}

async function connectInPage(transport: Transport, url: string): Promise<Socket> {
  const token = toBase64(toBytes(transport.token)).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  const socket = new WebSocket(url.replace(/^http/i, "ws"), token ? ["sandbar", `bearer.${token}`] : ["sandbar"]);
  const queue: Message[] = [];
  let [backlog, closed, wake] = [0, false, (): void => {}];
  const close = (): void => {
    [closed, socket.onmessage] = [true, null];
    socket.close();
    wake();
  };
  socket.binaryType = "arraybuffer";
  socket.onclose = close;
  socket.onopen = () => wake();
  socket.onmessage = ({ data }: MessageEvent<string | ArrayBuffer>) => {
    queue.push(typeof data === "string" ? data : new Uint8Array(data));
    if ((backlog += queue.at(-1)!.length) > maxBacklog) close();
    wake();
  };
  const change = (): Promise<void> => new Promise((resolve) => (wake = resolve));
  await change();
  if (closed) {
    // A page is not told why. The same request without the upgrade is refused for the same reason, or else as not being
    // one.
    const why = await transport.send(url, { method: "GET", path: "" }).catch((error) => error);
    throw why.status > 400 ? why : new Broken(false, "the WebSocket did not open");
  }
  async function* messages(): AsyncGenerator<Message> {
    while (queue.length > 0 || !closed) {
      if (queue.length === 0) await change();
      for (const message of queue.splice(0)) {
        backlog -= message.length;
        yield message;
      }
    }
    throw new Broken(true, "the WebSocket closed");
  }
  return { messages: messages(), send: (message) => socket.send(message), close };
}
