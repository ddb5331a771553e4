import { Backoff } from "./backoff.js";
import {
  asOutcomeUnknown,
  asUnavailable,
  ConnectionFailure,
  hasCode,
  InvalidRequestError,
  isTransient,
  OutcomeUnknownError,
  responseError,
} from "./errors.js";
import { parseExactly } from "./json.js";
import { target, type Request } from "./request.js";

export interface Options {
  /**
   * Nodes of one cluster, nearest first. By default they come from `SANDBAR_URL`, which may list several with commas.
   * Without that variable, the node is `http://127.0.0.1:7070`.
   */
  url?: string | string[];
  /** By default `SANDBAR_TOKEN`. */
  token?: string;
  /** How long the client retries a request that is safe to repeat. It is 30,000 by default. */
  retryForMs?: number;
}

/** @internal Carries requests to the cluster. There are two: Transport, and SandboxSender, which wraps a Transport. */
export interface Sender {
  readonly transport: Transport;
  /** Has `attempt` send the request to one node after another, until a node serves the request. */
  perform<T>(request: Request, attempt: (url: string) => Promise<T>): Promise<T>;
}

/** If there is another node to turn to, a node that has been silent for this long gets a health check first. */
const probeAfterMs = 1000;
const probeTimeoutMs = 2000;

/** @internal Sends every request to the same node until that node fails, and then moves on to the next node. */
export class Transport implements Sender {
  readonly transport = this;
  readonly token: string;
  private readonly nodes: string[];
  private readonly retryForMs: number;
  private current = 0;
  /** When the current node last answered. */
  private answeredAt = -Infinity;

  constructor({ url, token, retryForMs = 30_000 }: Options) {
    const env = globalThis.process?.env ?? {};
    this.nodes = [url ?? (env.SANDBAR_URL || "http://127.0.0.1:7070")]
      .flat()
      .flatMap((urls) => urls.split(","))
      .map((node) => node.trim().replace(/\/+$/, ""))
      .filter(Boolean);
    this.token = (token ?? env.SANDBAR_TOKEN ?? "").trim();
    this.retryForMs = retryForMs;
    if (this.nodes.length === 0 || !this.nodes.every((node) => /^https?:\/\//i.test(node) && URL.canParse(node))) {
      throw new InvalidRequestError(
        "invalid_request",
        `the nodes are ${JSON.stringify(this.nodes)}; give URLs such as http://127.0.0.1:7070`,
      );
    } else if (!/^[ -~]*$/.test(this.token) || (!this.token && token === undefined)) {
      throw new InvalidRequestError("invalid_request", 'set SANDBAR_TOKEN, or give a token; "sandbar dev" prints one');
    }
  }

  async perform<T>(request: Request, attempt: (url: string) => Promise<T>): Promise<T> {
    const repeatable = request.repeatable || request.method === "GET";
    const hasKey = !!request.headers?.["Idempotency-Key"];
    const backoff = this.newBackoff(request.signal);
    for (;;) {
      const index = this.current;
      let attempted = false;
      try {
        const silentMs = performance.now() - this.answeredAt;
        if (this.nodes.length > 1 && silentMs > probeAfterMs) await this.probe(this.nodes[index]);
        attempted = true;
        const answer = await attempt(this.nodes[index] + target(request));
        this.answeredAt = performance.now();
        return answer;
      } catch (error) {
        request.signal?.throwIfAborted();
        if (!isTransient(error)) throw error;
        if (!hasCode(error, "overloaded")) this.moveOnFrom(index);
        if (!repeatable && error instanceof ConnectionFailure && error.sent) throw asOutcomeUnknown(error);
        if (!repeatable && error instanceof OutcomeUnknownError) throw error;
        // Part of a streamed body has been used up, so the body cannot be sent again.
        if (attempted && request.body instanceof ReadableStream) throw asUnavailable(error);
        // With a key, the node has recorded this outcome, and a repeat would get the same.
        if (hasKey && error instanceof OutcomeUnknownError) throw error;
        await backoff.wait(error, hasKey);
      }
    }
  }

  newBackoff(signal?: AbortSignal): Backoff {
    return new Backoff(this.nodes.length, this.retryForMs, signal);
  }

  /** Moves on from a node that failed, unless another request has already done so. */
  private moveOnFrom(index: number): void {
    if (this.current !== index) return;
    this.current = (index + 1) % this.nodes.length;
    this.answeredAt = -Infinity;
  }

  /**
   * Checks a node's health, so that a request which cannot be repeated is not lost on a dead node. A browser does not
   * say whether a failed request was sent, and a node that hangs accepts requests and never answers.
   */
  private async probe(node: string): Promise<void> {
    try {
      await (await fetch(`${node}/healthz`, { signal: AbortSignal.timeout(probeTimeoutMs) })).arrayBuffer();
    } catch (error) {
      throw new ConnectionFailure(false, error);
    }
  }

  /** Makes one attempt, and returns a successful response. */
  async send(url: string, { method, json, body, headers, signal }: Request): Promise<Response> {
    const init = {
      method,
      body: json === undefined ? body : JSON.stringify(json),
      headers: { Authorization: `Bearer ${this.token}`, ...headers },
      signal,
      duplex: "half",
    };
    if (!headersAreText(headers))
      throw new InvalidRequestError("invalid_request", "an idempotency key or an ETag must be printable ASCII");
    let response: Response;
    try {
      // If redirects were allowed, fetch would keep a copy of the whole body.
      response = await fetch(url, { ...init, redirect: "error" });
    } catch (error) {
      throw new ConnectionFailure(!neverConnected(error), error);
    }
    if (response.ok) return response;
    throw responseError(response.status, await response.text().catch(() => ""));
  }
}

function headersAreText(headers: Request["headers"]): boolean {
  return !headers || Object.values(headers).every((value) => /^[ -~]*$/.test(value));
}

/** Reports whether an error of Node's fetch shows that none of the request can have reached the node. */
function neverConnected(error: unknown): boolean {
  const { code, syscall, errors } = ((error as Error).cause ?? {}) as {
    code?: string;
    syscall?: string;
    errors?: unknown[];
  };
  return (
    syscall === "connect" ||
    syscall === "getaddrinfo" ||
    errors !== undefined ||
    /^UND_ERR_CONNECT|CERT|^ERR_(TLS|SSL)|^UNABLE_TO/.test(code ?? "")
  );
}

/** @internal Makes a request whose response is JSON, or empty. */
export function call<T>(sender: Sender, request: Request<T>): Promise<T> {
  return sender.perform(request, async (url) => {
    const response = await sender.transport.send(url, request);
    const text = await response.text().catch((error) => Promise.reject(new ConnectionFailure(true, error)));
    return text ? parseExactly(text) : undefined;
  });
}

/** @internal Makes a request whose response is read as it arrives. */
export function open(sender: Sender, request: Request): Promise<Response> {
  return sender.perform(request, (url) => sender.transport.send(url, request));
}

/** @internal Goes through every page of a list. */
export async function* items<T>(sender: Sender, request: Request<T[]>): AsyncGenerator<T> {
  type Page = Record<string, T[]> & { nextCursor?: string };
  let cursor: string | undefined;
  do {
    const page = await call<Page>(sender, { ...request, query: { ...request.query, cursor }, result: undefined });
    yield* page[request.itemsKey!];
    cursor = page.nextCursor;
  } while (cursor);
}

/** @internal Returns a whole list. */
export async function list<T>(sender: Sender, request: Request<T[]>): Promise<T[]> {
  const all: T[] = [];
  for await (const item of items(sender, request)) all.push(item);
  return all;
}
