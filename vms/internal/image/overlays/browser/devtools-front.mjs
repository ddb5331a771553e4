// Passes port 9222 on to Chromium, which refuses a preview's host name, and gives its own address in answers.
import http from "node:http";
import net from "node:net";
import { setTimeout } from "node:timers/promises";

const port = 9223;
const own = `127.0.0.1:${port}`;

/** Waits for Chromium, which may be starting, and returns the path of its own WebSocket. */
async function browserPath() {
  for (;; await setTimeout(100)) {
    const answer = await fetch(`http://${own}/json/version`).catch(() => null);
    if (answer) return new URL(/** @type {{webSocketDebuggerUrl: string}} */ (await answer.json()).webSocketDebuggerUrl).pathname;
  }
}

const front = http.createServer(async (request, response) => {
  try {
    const answer = await fetch(`http://${own}${request.url}`, { method: request.method });
    const scheme = request.headers["x-forwarded-proto"] === "https" ? "wss" : "ws";
    const text = (await answer.text()).replaceAll(`ws://${own}`, `${scheme}://${request.headers["x-forwarded-host"] ?? request.headers.host}`);
    response.writeHead(answer.status, { "Content-Type": answer.headers.get("Content-Type") ?? "text/plain" }).end(text);
  } catch {
    response.writeHead(503).end("Chromium is not running\n");
  }
});

// A WebSocket at the root is the browser's own, so that a preview's URL is all that a client needs.
front.on("upgrade", async (request, socket, head) => {
  socket.on("error", () => socket.destroy());
  try {
    let path = new URL(request.url ?? "/", "http://front").pathname;
    if (path === "/") path = await browserPath();
    // Origin stays, for Chromium to refuse the pages that it shows.
    const headers = Object.entries({ ...request.headers, host: own }).map(([name, value]) => `${name}: ${value}\r\n`);
    const browser = net.connect({ host: "127.0.0.1", port, noDelay: true }).on("error", () => socket.destroy());
    socket.on("close", () => browser.destroy());
    browser.write(`GET ${path} HTTP/1.1\r\n${headers.join("")}\r\n`);
    browser.write(head);
    socket.pipe(browser).pipe(socket);
  } catch {
    socket.destroy();
  }
});

// The port opens once the browser answers, which is how the sandbox knows that it is ready.
await browserPath();
front.listen(9222);
