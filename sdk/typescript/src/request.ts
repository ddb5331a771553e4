import { InvalidRequestError } from "./errors.js";

/** @internal A parameter that is undefined is not sent. */
export type Query = Record<string, string | number | boolean | string[] | undefined>;

/** @internal A call of the API whose result is a `T`. The functions in generated/routes.ts make these. */
export interface Request<T = unknown> {
  method: string;
  path: string;
  query?: Query;
  json?: unknown;
  /** If the response is a list, this names the field that has the items. */
  itemsKey?: string;
  /** Is never set. It only tells the type checker the type of the result. */
  result?: T;

  body?: BodyInit;
  headers?: Record<string, string>;
  signal?: AbortSignal;
  /** The request may be carried out twice. A GET always may. */
  repeatable?: boolean;
  /** The request needs its sandbox to be created, if that does not exist. */
  createsSandbox?: boolean;
  /** The request cannot be repeated once it has learned that its sandbox is gone, so the SDK checks that first. */
  checkExists?: boolean;
  /** The handle's spec need not be applied first. */
  skipSpec?: boolean;
}

/** @internal Forbids a request to create its sandbox. */
export function existing<T>(request: Request<T>): Request<T> {
  return { ...request, query: { ...request.query, existing: true } };
}

/** @internal Asks for the response as server-sent events. */
export function asEvents<T>(request: Request<T>): Request<T> {
  return { ...request, headers: { ...request.headers, Accept: "text/event-stream" } };
}

/** @internal Returns a request's path and query, as they follow a node's URL. */
export function target({ path, query = {} }: Request): string {
  const pairs = Object.entries(query).flatMap(([key, values]) =>
    values === undefined ? [] : [values].flat().map((value) => [key, String(value)]),
  );
  return pairs.length > 0 ? `${path}?${new URLSearchParams(pairs)}` : path;
}

/** @internal Encodes a name or an ID for a path. It refuses a name that a URL cannot hold, or would resolve. */
export function segment(name: string): string {
  if (typeof name !== "string" || /^\.{0,2}$|\p{Surrogate}/u.test(name))
    throw new InvalidRequestError("invalid_request", `${JSON.stringify(name)} cannot be a name or an ID`);
  return encodeURIComponent(name);
}
