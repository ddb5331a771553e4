// What the browser's tests share. TestTheConsole starts the cluster, and passes its addresses in the environment.
import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import http from "node:http";
import net from "node:net";
import { tmpdir } from "node:os";
import { chromium } from "playwright-core";

export const { LINK: link, NODES, ENTRY_PID, PAGE_PORT, CHROMIUM, SCREENSHOTS } = process.env;
export const nodes = NODES.split(" ");
const token = link.split("#token=")[1];

/** Calls the API at the last node, which the tests never kill and which does not own the sandbox. */
export async function api(method, path, body) {
  const response = await fetch(nodes[2] + path.replace("S/", "/v1/sandboxes/"), {
    method,
    headers: { Authorization: `Bearer ${token}` },
    body: body?.constructor === Object ? JSON.stringify(body) : body,
  });
  const text = await response.text();
  assert.ok(response.ok, `${method} ${path}: ${text}`);
  return response.headers.get("Content-Type")?.includes("json") ? JSON.parse(text) : text;
}

const listen = (server, port) =>
  new Promise((resolve) =>
    server.listen(port, "127.0.0.1", () => resolve(`http://127.0.0.1:${server.unref().address().port}`)),
  );

/** A load balancer that prefers the first node, and never uses the owner. */
export function balancer() {
  const pass = (client, [url, ...others]) => {
    const node = net.connect(new URL(url).port, "127.0.0.1", () => {
      others = [];
      client.pipe(node).pipe(client);
    });
    node.on("error", () => {}).on("close", () => (others.length > 0 ? pass(client, others) : client.destroy()));
    client.on("error", () => {}).on("close", () => node.destroy());
  };
  return listen(
    net.createServer((client) => pass(client, [nodes[0], nodes[2]])),
    0,
  );
}

/** Stands for a customer's web site. It serves the given pages by path, and the libraries that they import. */
export function site(pages) {
  const types = { css: "text/css", js: "text/javascript", mjs: "text/javascript" };
  const server = http.createServer(async ({ url }, response) => {
    const file = url.startsWith("/node_modules/")
      ? `.${url}`
      : url.startsWith("/sdk/") && `../../../sdk/typescript/dist/${url.slice(5)}`;
    const body = file ? readFileSync(file) : await pages[url]?.();
    response
      .writeHead(body ? 200 : 404, { "Content-Type": types[url.split(".").at(-1)] ?? "text/html", Connection: "close" })
      .end(body);
  });
  return listen(server, Number(PAGE_PORT));
}

/**
 * The browser blocks third-party cookies, and reaches only this machine. `faults` collects the errors of its pages'
 * scripts.
 */
export async function openBrowser() {
  const profile = mkdtempSync(`${tmpdir()}/sandbar-browser`);
  mkdirSync(`${profile}/Default`);
  writeFileSync(
    `${profile}/Default/Preferences`,
    JSON.stringify({ profile: { cookie_controls_mode: 1, block_third_party_cookies: true } }),
  );
  const context = await chromium.launchPersistentContext(profile, {
    executablePath: CHROMIUM,
    viewport: { width: 1280, height: 800 },
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--host-resolver-rules=MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ],
  });
  const faults = [];
  context.setDefaultTimeout(60_000);
  context.on("weberror", (fault) => faults.push(fault.error().stack));
  context.on("console", (message) => message.text().includes("Content Security Policy") && faults.push(message.text()));
  context.on("dialog", (dialog) => (dialog.type() === "confirm" || faults.push(dialog.message())) && dialog.accept());
  return { context, faults, close: () => context.close().then(() => rmSync(profile, { recursive: true })) };
}

export async function screen(page) {
  return (await page.locator(".xterm-rows > div").allTextContents())
    .map((row) => row.replaceAll("\u00a0", " ").trimEnd())
    .join("\n")
    .trimEnd();
}

export async function until(page, holds) {
  let text;
  for (const deadline = Date.now() + 60_000; !holds((text = await screen(page))); await page.waitForTimeout(50)) {
    assert.ok(Date.now() < deadline, `still waiting for ${holds}, on this screen:\n${text}`);
  }
  return text;
}

export const sees = (page, part) => until(page, (text) => text.includes(part));

export async function enter(page, line) {
  await page.keyboard.insertText(line);
  await page.keyboard.press("Enter");
}

/**
 * Checks that a page fits a narrow screen. With SCREENSHOTS set, it also saves pictures of the page in that directory.
 */
export async function look(page, name) {
  const save = async (kind) =>
    SCREENSHOTS && (await page.waitForTimeout(300), page.screenshot({ path: `${SCREENSHOTS}/${name}-${kind}.png` }));
  await save("light");
  await page.emulateMedia({ colorScheme: "dark" });
  await save("dark");
  await page.emulateMedia({ colorScheme: "light" });
  await page.setViewportSize({ width: 390, height: 800 });
  await save("narrow");
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 390, `${name} is too wide`);
  await page.setViewportSize({ width: 1280, height: 800 });
}
