import { toBase64, toBytes } from "./bytes.js";
import { ConnectionFailure } from "./errors.js";
import { connectOnNode } from "./socket-node.js";
import type { Transport } from "./transport.js";

export type Message = string | Uint8Array;

/** A WebSocket. Any close is a ConnectionFailure, because a reader stops at the last message of its protocol. */
export interface Socket {
  messages: AsyncIterable<Message>;
  send(message: Message): void;
  close(): void;
}

/** A page cannot pause a WebSocket. With this much unread, the socket is closed, and a terminal reconnects later. */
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
  let backlog = 0;
  let closed = false;
  let wake = (): void => {};
  const close = (): void => {
    closed = true;
    socket.onmessage = null;
    socket.close();
    wake();
  };
  socket.binaryType = "arraybuffer";
  socket.onclose = close;
  socket.onopen = () => wake();
  socket.onmessage = ({ data }: MessageEvent<string | ArrayBuffer>) => {
    queue.push(typeof data === "string" ? data : new Uint8Array(data));
    backlog += queue.at(-1)!.length;
    if (backlog > maxBacklog) close();
    wake();
  };
  const change = (): Promise<void> => new Promise((resolve) => (wake = resolve));
  await change();
  if (closed) {
    // A browser does not say why a WebSocket failed. So send the same request without the upgrade. The node refuses
    // that for the same reason, or with status 400 if the missing upgrade is the only fault.
    const why = await transport.send(url, { method: "GET", path: "" }).catch((error) => error);
    throw why.status > 400 ? why : new ConnectionFailure(false, "the WebSocket did not open");
  }
  async function* messages(): AsyncGenerator<Message> {
    while (queue.length > 0 || !closed) {
      if (queue.length === 0) await change();
      for (const message of queue.splice(0)) {
        backlog -= message.length;
        yield message;
      }
    }
    throw new ConnectionFailure(true, "the WebSocket closed");
  }
  return { messages: messages(), send: (message) => socket.send(message), close };
}
