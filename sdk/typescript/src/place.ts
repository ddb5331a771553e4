import { InvalidRequestError, is } from "./errors.js";
import type { SandboxInfo, Spec } from "./generated/wire.js";
import { call, type Link, type Request, type Transport } from "./transport.js";

/** A Place is the Link to one sandbox. No request through it creates that without its spec. */
export class Place implements Link {
  private readonly prefix: string;
  private applied?: Promise<unknown>;

  constructor(
    readonly transport: Transport,
    name: string,
    /** With "existing", nothing creates it. */
    private readonly spec?: Spec | "existing",
  ) {
    this.prefix = `/v1/sandboxes/${segment(name)}`;
  }

  async perform<T>(request: Request, attempt: (url: string) => Promise<T>): Promise<T> {
    const path = this.prefix + request.path;
    if (!this.spec || (request.method === "DELETE" && !request.path))
      return this.transport.perform({ ...request, path }, attempt);
    const existing = { ...request, path, query: { ...request.query, existing: true } };
    if (this.spec === "existing") return this.transport.perform(existing, attempt);
    for (let tries = 1; ; tries++) {
      const applied = this.ready();
      await applied;
      try {
        if (request.confirm) await call(this.transport, { method: "GET", path: this.prefix, signal: request.signal });
        return await this.transport.perform(existing, attempt);
      } catch (error) {
        // It has been deleted since.
        if (!is(error, "sandbox_not_found") || !request.creates || tries === 3) throw error;
        if (this.applied === applied) this.applied = undefined;
        if (request.body instanceof ReadableStream && request.body.locked) throw error;
      }
    }
  }

  private ready(): Promise<unknown> {
    return (this.applied ??= this.apply().catch((error) => {
      this.applied = undefined;
      throw error;
    }));
  }

  async apply(): Promise<SandboxInfo> {
    if (this.spec === "existing") return call(this, { method: "GET", path: "" });
    const request = { path: this.prefix, json: this.spec ?? {}, safe: true };
    const merge = { ...request, method: "PATCH", query: { keepNetwork: true } };
    const info = await call<SandboxInfo>(this.transport, { ...request, method: "PUT" }).catch((error) =>
      is(error, "spec_conflict") ? call<SandboxInfo>(this.transport, merge) : Promise.reject(error),
    );
    this.applied ??= Promise.resolve();
    return info;
  }
}

/** Encodes part of a path. It refuses those that a URL would take for another route, or cannot hold. */
export function segment(name: string): string {
  if (typeof name !== "string" || /^\.{0,2}$|\p{Surrogate}/u.test(name))
    throw new InvalidRequestError("invalid_request", `${JSON.stringify(name)} cannot be a name or an ID`);
  return encodeURIComponent(name);
}
