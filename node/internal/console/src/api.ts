// The node's API, as far as the console uses it.

export interface Member {
  name: string;
  region: string;
  jurisdiction?: string;
  status: "alive" | "draining" | "dead";
  voter: boolean;
  capabilities: string[];
  awake: number;
  replicas: number;
  full: boolean;
  roundTripMs: number;
}

export interface Cluster {
  leader: string;
  nodes: Member[];
  sandboxes: number;
  underReplicated: { sandboxes: number }[];
}

export interface Sandbox {
  id: string;
  name: string;
  state: "starting" | "running" | "sleeping" | "failed";
  awakeReason: string;
  node: string;
  region: string;
  driver?: string;
  notice?: string;
  copies: number;
  spec: {
    tier: string;
    template: string;
    size: string;
    labels?: Record<string, string>;
    network?: { preset: string; rules?: object[] };
  };
  createdAt: string;
}

/** A failed request. The status is 0 if the node did not answer. */
export class Problem extends Error {
  constructor(
    readonly status: number,
    detail: string,
  ) {
    super(detail);
  }
}

/** The user's token, which is kept until the browser's tab closes. */
export const token = {
  get: (): string => sessionStorage.getItem("token") ?? "",
  set(value: string): void {
    sessionStorage.setItem("token", value);
    dispatchEvent(new Event("token"));
  },
};

/** Returns the path of a sandbox's route, relative to the console, so that a proxy may add a prefix. */
export function sandboxPath(name: string, route = "", query?: Record<string, string>): string {
  return `v1/sandboxes/${encodeURIComponent(name)}${route}${query ? `?${new URLSearchParams(query)}` : ""}`;
}

export async function send(
  method: string,
  path: string,
  body?: BodyInit,
  headers?: Record<string, string>,
): Promise<Response> {
  const sent = token.get();
  const response = await fetch(path, {
    method,
    body,
    cache: "no-store",
    headers: { Authorization: `Bearer ${sent}`, ...headers },
  }).catch(() => {
    throw new Problem(0, "The node does not answer.");
  });
  if (response.ok) return response;
  if (response.status === 401 && sent === token.get()) dispatchEvent(new Event("unauthorized"));
  // A proxy's error page is not JSON.
  const problem = await response.json().catch(() => ({ detail: `the node answered ${response.status}` }));
  throw new Problem(response.status, `${problem.detail[0].toUpperCase()}${problem.detail.slice(1)}.`);
}

export async function call<T = undefined>(method: string, path: string, body?: object): Promise<T> {
  const response = await send(method, path, body && JSON.stringify(body));
  return response.status === 204 ? (undefined as T) : response.json();
}

/** Saves a response as a file. The file is marked as plain bytes, so that the browser never runs its content. */
export async function download(path: string, name: string): Promise<void> {
  const url = URL.createObjectURL(
    new Blob([await (await send("GET", path)).blob()], { type: "application/octet-stream" }),
  );
  Object.assign(document.createElement("a"), { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
