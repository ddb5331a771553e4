import type { Language, Network, Result, SandboxInfo, Secret, SecretRequest, Spec } from "./generated/wire.js";
import { segment } from "./place.js";
import { run, type RunOptions } from "./runs.js";
import { Sandbox, TemporarySandbox } from "./sandbox.js";
import { call, pages, Transport, type Options } from "./transport.js";

/** A client of one cluster, with one token. It needs no closing. */
export class Sandbar {
  private readonly transport: Transport;

  constructor(options: Options = {}) {
    this.transport = new Transport(options);
  }

  /**
   * Returns a handle at once. Its first request applies `spec`, and nothing through it creates the sandbox without
   * that.
   */
  getSandbox(name: string, spec?: Spec): Sandbox {
    return new Sandbox(this.transport, name, spec);
  }

  /**
   * Creates a sandbox with a random name, for `await using`. Should this program die, that is deleted after an idle
   * hour.
   */
  async temporarySandbox(spec?: Spec): Promise<TemporarySandbox> {
    const random = Array.from(crypto.getRandomValues(new Uint32Array(4)), (part) => part.toString(36)).join("");
    const box = new TemporarySandbox(this.transport, `temporary-${random}`, { deleteAfter: "1h", ...spec });
    await box.create();
    return box;
  }

  /** Runs code without a sandbox, in an isolate or a VM that is then thrown away. */
  async runCode(code: string, options?: RunOptions & { network?: Network }): Promise<Result> {
    return run(this.transport, "/v1/run", code, options);
  }

  /** Goes through the sandboxes that have all of some labels, by name. */
  listSandboxes({
    labels = {},
    search,
  }: { labels?: Record<string, string>; search?: string } = {}): AsyncGenerator<SandboxInfo> {
    const label = Object.entries(labels).map(([key, value]) => `${key}=${value}`);
    return pages(this.transport, { method: "GET", path: "/v1/sandboxes", query: { label, search } }, "sandboxes");
  }

  async listLanguages(): Promise<Language[]> {
    return (await call<{ languages: Language[] }>(this.transport, { method: "GET", path: "/v1/languages" })).languages;
  }

  /** Sets a secret, which a network's rules then name as `${secret:NAME}`. */
  async setSecret(name: string, value: string, options: Omit<SecretRequest, "value">): Promise<Secret> {
    return call(this.transport, { method: "PUT", path: `/v1/secrets/${segment(name)}`, json: { ...options, value } });
  }

  async deleteSecret(name: string): Promise<void> {
    return call(this.transport, { method: "DELETE", path: `/v1/secrets/${segment(name)}` });
  }
}

let shared: Sandbar | undefined;

/** @internal The client that `SANDBAR_URL` and `SANDBAR_TOKEN` describe. */
export function defaultClient(): Sandbar {
  return (shared ??= new Sandbar());
}

/** As {@link Sandbar.getSandbox}, with `SANDBAR_URL` and `SANDBAR_TOKEN`. */
export function getSandbox(name: string, spec?: Spec): Sandbox {
  return defaultClient().getSandbox(name, spec);
}

/** As {@link Sandbar.temporarySandbox}, with `SANDBAR_URL` and `SANDBAR_TOKEN`. */
export async function temporarySandbox(spec?: Spec): Promise<TemporarySandbox> {
  return defaultClient().temporarySandbox(spec);
}
