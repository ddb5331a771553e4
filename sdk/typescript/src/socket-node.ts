// Node 20 has no WebSocket. This is the client's half of RFC 6455, without extensions.

import type { Socket as Connection } from "node:net";
import { gather } from "./bytes.js";
import { ConnectionFailure, responseError } from "./errors.js";
import type { Message, Socket } from "./socket.js";

const [text, binary, closing, ping, pong] = [1, 2, 8, 9, 10];
const [final, masked] = [0x80, 0x80];

/** A node pings an idle connection every 20 s, or sooner. */
const stallMs = 65_000;
const lingerMs = 1000;

export function connectOnNode(url: string, token: string): Promise<Socket> {
  const { request } = process.getBuiltinModule(
    /^https/i.test(url) ? "node:https" : "node:http",
  ) as typeof import("node:http");
  const key = Buffer.from(crypto.getRandomValues(new Uint8Array(16))).toString("base64");
  const headers = {
    Authorization: `Bearer ${token}`,
    Connection: "Upgrade",
    Upgrade: "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": key,
  };
  return new Promise((resolve, reject) => {
    request(url, { headers, agent: false })
      .on("error", (error) => reject(new ConnectionFailure(false, error)))
      .on("response", (response) => {
        gather(response).then(
          (body) => reject(responseError(response.statusCode!, new TextDecoder().decode(body))),
          (error) => reject(new ConnectionFailure(false, error)),
        );
      })
      .on("upgrade", (_, connection: Connection, head) => {
        connection
          .setNoDelay()
          .on("error", () => {})
          .unshift(head); // The reader of the messages is told of any error.
        resolve({
          messages: read(connection),
          send: (message) => write(connection, typeof message === "string" ? text : binary, Buffer.from(message)),
          close() {
            write(connection, closing, Buffer.of(0x03, 0xe8));
            // Closing with unread data would reset the connection, and lose what the node has yet to read.
            connection.end().resume();
            setTimeout(() => connection.destroy(), lingerMs).unref();
          },
        });
      })
      .end();
  });
}

/** Masks the payload in place. */
function write(connection: Connection, opcode: number, payload: Buffer): void {
  if (!connection.writable) return;
  const extra = payload.length < 126 ? 0 : payload.length < 1 << 16 ? 2 : 8;
  const head = Buffer.alloc(2 + extra + 4);
  [head[0], head[1]] = [final | opcode, masked | { 0: payload.length, 2: 126, 8: 127 }[extra]];
  if (extra === 2) head.writeUInt16BE(payload.length, 2);
  if (extra === 8) head.writeBigUInt64BE(BigInt(payload.length), 2);
  const mask = crypto.getRandomValues(head.subarray(-4));
  for (let i = 0; i < payload.length; i++) payload[i] ^= mask[i & 3];
  connection.write(Buffer.concat([head, payload]));
}

async function* read(connection: Connection): AsyncGenerator<Message> {
  const source: AsyncIterator<Buffer> = connection[Symbol.asyncIterator]();
  let rest: Buffer = Buffer.alloc(0);
  async function take(length: number): Promise<Buffer> {
    const parts = [rest];
    for (let have = rest.length; have < length; have += parts.at(-1)!.length) {
      const timer = setTimeout(() => connection.destroy(new Error(`the node sent nothing for ${stallMs} ms`)), stallMs);
      const { done, value } = await source.next().finally(() => clearTimeout(timer));
      if (done) throw new Error("the connection closed");
      parts.push(value);
    }
    const all = parts.length > 1 ? Buffer.concat(parts) : rest;
    rest = all.subarray(length);
    return all.subarray(0, length);
  }
  try {
    const fragments: Buffer[] = [];
    for (let kind = text; ;) {
      const [first, size] = await take(2);
      const payload = await take(
        size < 126 ? size : size === 126 ? (await take(2)).readUInt16BE() : Number((await take(8)).readBigUInt64BE()),
      );
      const opcode = first & 0x0f;
      if (opcode === closing) throw new Error("the WebSocket closed");
      if (opcode === ping) write(connection, pong, payload);
      if (opcode > closing) continue;
      kind = opcode || kind;
      fragments.push(payload);
      if (first & final) {
        const whole = Buffer.concat(fragments.splice(0));
        yield kind === text ? whole.toString() : new Uint8Array(whole);
      }
    }
  } catch (error) {
    connection.destroy();
    throw new ConnectionFailure(true, error);
  }
}
