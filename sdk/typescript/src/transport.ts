import {
  Broken,
  errorOf,
  InvalidRequestError,
  is,
  OutcomeUnknownError,
  SandbarError,
  UnavailableError,
} from "./errors.js";
import { parseExactly } from "./json.js";

export interface Options {
  /**
   * Nodes of one cluster, nearest first. By default `SANDBAR_URL`, which may have commas, or else
   * `http://127.0.0.1:7070`.
   */
  url?: string | string[];
  /** By default `SANDBAR_TOKEN`. */
  token?: string;
  /** How long to go on trying what is safe to try again. 30,000 by default. */
  retryForMs?: number;
}

/** @internal */
export type Query = Record<string, string | number | boolean | string[] | undefined>;

/** @internal */
export interface Request {
  method: string;
  path: string;
  query?: Query;
  json?: unknown;
  body?: BodyInit;
  headers?: Record<string, string>;
  /** It may be carried out twice. A GET always may. */
  safe?: boolean;
  /** It would create its sandbox. */
  creates?: boolean;
  /** It would hear too late that its sandbox is gone, so that is looked into first. */
  confirm?: boolean;
  signal?: AbortSignal;
}

/** @internal A Link carries requests to the cluster, or to one sandbox in it. */
export interface Link {
  readonly transport: Transport;
  /** Has `attempt` send the request to one node after another, until one serves it. */
  perform<T>(request: Request, attempt: (url: string) => Promise<T>): Promise<T>;
}

/** A node that has not answered for this long is asked whether it is up, if there is another to turn to. */
const trustMs = 1000;
const probeMs = 2000;
/** @internal How long an answer may say nothing. A node sends a heartbeat every 10 s. */
export const stallMs = 45_000;

/** @internal */
export class Transport implements Link {
  readonly transport = this;
  readonly token: string;
  private readonly nodes: string[];
  private readonly retryForMs: number;
  private current = 0;
  private heardAt = -Infinity;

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
    const safe = request.safe || request.method === "GET";
    const patience = this.patience(request.signal);
    for (;;) {
      const at = this.current;
      let began = false;
      try {
        if (this.nodes.length > 1 && performance.now() - this.heardAt > trustMs) await this.probe(this.nodes[at]);
        began = true;
        const answer = await attempt(this.nodes[at] + request.path + queryText(request.query));
        this.heardAt = performance.now();
        return answer;
      } catch (error) {
        request.signal?.throwIfAborted();
        if (!transient(error)) throw error;
        if (!is(error, "overloaded")) this.turnFrom(at);
        if (!safe && error instanceof Broken && error.sent) throw unknownOutcome(error);
        if (!safe && error instanceof OutcomeUnknownError) throw error;
        if (began && request.body instanceof ReadableStream) throw unavailable(error); // some of it has been used up
        if (error instanceof OutcomeUnknownError && request.headers?.["Idempotency-Key"]) throw error;
        await patience(error, !!request.headers?.["Idempotency-Key"]);
      }
    }
  }

  /** Returns what pauses after each of a series of failures, and throws once they have gone on for too long. */
  patience(signal?: AbortSignal): (error: unknown, hasEffects?: boolean) => Promise<void> {
    let [failures, deadline, last, sent] = [0, 0, -Infinity, false];
    return async (error, hasEffects) => {
      if (performance.now() - last > stallMs) [failures, deadline] = [0, performance.now() + this.retryForMs];
      last = performance.now();
      sent ||= error instanceof Broken && error.sent;
      const left = deadline - performance.now();
      // Each node is tried once, however little time there is, and without a pause.
      if (++failures < this.nodes.length && !is(error, "overloaded")) return;
      if (left <= 0) throw hasEffects && sent ? unknownOutcome(error as Error) : unavailable(error);
      const pause = is(error, "overloaded") ? 1000 : Math.min(25 * 2 ** failures, 1000);
      await new Promise((resolve) => setTimeout(resolve, Math.min(pause * (1 + Math.random() / 2), left)));
      signal?.throwIfAborted();
    };
  }

  private turnFrom(at: number): void {
    if (this.current === at) [this.current, this.heardAt] = [(at + 1) % this.nodes.length, -Infinity];
  }

  /** A page is not told whether a failed request was sent, and a node that hangs takes requests without answering. */
  private async probe(node: string): Promise<void> {
    try {
      await (await fetch(`${node}/healthz`, { signal: AbortSignal.timeout(probeMs) })).arrayBuffer();
    } catch (error) {
      throw new Broken(false, error);
    }
  }

  /** Makes one attempt, and returns an answer that is no refusal. */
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
      response = await fetch(url, { ...init, redirect: "error" }); // or else fetch would keep a copy of the body
    } catch (error) {
      throw new Broken(!neverConnected(error), error);
    }
    if (response.ok) return response;
    throw refusal(response.status, await response.text().catch(() => ""));
  }
}

function headersAreText(headers: Request["headers"]): boolean {
  return !headers || Object.values(headers).every((value) => /^[ -~]*$/.test(value));
}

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

/** @internal Reads a node's problem, or a proxy's page. */
export function refusal(status: number, text: string): Error {
  try {
    const problem = JSON.parse(text);
    if (typeof problem.code === "string") return errorOf(problem);
  } catch {
    // It is not a node's.
  }
  const detail = `something that is not a node answered ${status}: ${text.slice(0, 200)}`;
  return status >= 502 && status <= 504 ? new Broken(true, detail) : errorOf({ code: "internal", detail, status });
}

/** @internal Reports whether another attempt may fare better. */
export function transient(error: unknown): boolean {
  return error instanceof Broken || error instanceof UnavailableError || error instanceof OutcomeUnknownError;
}

/** @internal */
export function unknownOutcome(cause: Error): SandbarError {
  return new OutcomeUnknownError(
    "outcome_unknown",
    `the answer was lost (${cause.message}), so the request may have had its effect; check, or give an idempotencyKey`,
    0,
    { cause },
  );
}

function unavailable(error: unknown): unknown {
  return error instanceof Broken
    ? new UnavailableError("unavailable", `no node answers: ${error.message}`, 0, { cause: error.cause })
    : error;
}

function queryText(query?: Query): string {
  const pairs = Object.entries(query ?? {}).flatMap(([key, values]) =>
    values === undefined ? [] : [values].flat().map((value) => [key, String(value)]),
  );
  return pairs.length > 0 ? `?${new URLSearchParams(pairs)}` : "";
}

/** @internal Makes a request whose answer is JSON, or empty. */
export function call<T = void>(link: Link, request: Request): Promise<T> {
  return link.perform(request, async (url) => {
    const text = await (
      await link.transport.send(url, request)
    )
      .text()
      .catch((error) => Promise.reject(new Broken(true, error)));
    return text ? parseExactly(text) : undefined;
  });
}

/** @internal Makes a request whose answer is read as it comes. */
export function open(link: Link, request: Request): Promise<Response> {
  return link.perform(request, (url) => link.transport.send(url, request));
}

/** @internal Goes through a list's pages. */
export async function* pages<T>(link: Link, request: Request, field: string): AsyncGenerator<T> {
  for (let cursor: string | undefined; ;) {
    const page = await call<Record<string, T[]> & { nextCursor?: string }>(link, {
      ...request,
      query: { ...request.query, cursor },
    });
    yield* page[field];
    if (!(cursor = page.nextCursor)) return;
  }
}
