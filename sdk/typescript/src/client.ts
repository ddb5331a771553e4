import * as routes from "./generated/routes.js";
import type { Language, Network, Result, SandboxInfo, Secret, SecretRequest, Spec } from "./generated/wire.js";
import { runJob, type RunOptions } from "./runs.js";
import { Sandbox, TemporarySandbox } from "./sandbox.js";
import { call, items, list, Transport, type Options } from "./transport.js";

/** A client of one cluster, with one token. It needs no closing. */
export class Sandbar {
  private readonly transport: Transport;

  constructor(options: Options = {}) {
    this.transport = new Transport(options);
  }

  /**
   * Returns a handle, and makes no request. The handle's first request applies `spec`, and the handle never creates
   * the sandbox without `spec`.
   */
  getSandbox(name: string, spec?: Spec): Sandbox {
    return new Sandbox(this.transport, name, spec);
  }

  /**
   * Creates a sandbox with a random name, for `await using`. If this program dies first, the cluster deletes the
   * sandbox after an idle hour.
   */
  async temporarySandbox(spec?: Spec): Promise<TemporarySandbox> {
    const random = Array.from(crypto.getRandomValues(new Uint32Array(4)), (part) => part.toString(36)).join("");
    const box = new TemporarySandbox(this.transport, `temporary-${random}`, { deleteAfter: "1h", ...spec });
    await box.create();
    return box;
  }

  /** Runs code without a sandbox, in an isolate or a VM that is then thrown away. */
  async runCode(code: string, options?: RunOptions & { network?: Network }): Promise<Result> {
    return runJob(this.transport, routes.runOnce, routes.runOnceWithBindings(), code, options).result();
  }

  /** Goes through the sandboxes that have all the given labels, in order of name. */
  listSandboxes({
    labels = {},
    search,
  }: { labels?: Record<string, string>; search?: string } = {}): AsyncGenerator<SandboxInfo> {
    const label = Object.entries(labels).map(([key, value]) => `${key}=${value}`);
    return items(this.transport, routes.listSandboxes({ label, search }));
  }

  async listLanguages(): Promise<Language[]> {
    return list(this.transport, routes.listLanguages());
  }

  /** Creates or replaces a secret. A network's rules refer to the secret as `${secret:NAME}`. */
  async setSecret(name: string, value: string, options: Omit<SecretRequest, "value">): Promise<Secret> {
    return call(this.transport, routes.setSecret(name, { ...options, value }));
  }

  async deleteSecret(name: string): Promise<void> {
    return call(this.transport, routes.deleteSecret(name));
  }
}

let shared: Sandbar | undefined;

/** @internal The client that `SANDBAR_URL` and `SANDBAR_TOKEN` describe. */
export function defaultClient(): Sandbar {
  return (shared ??= new Sandbar());
}

/** Calls {@link Sandbar.getSandbox} on the client that `SANDBAR_URL` and `SANDBAR_TOKEN` describe. */
export function getSandbox(name: string, spec?: Spec): Sandbox {
  return defaultClient().getSandbox(name, spec);
}

/** Calls {@link Sandbar.temporarySandbox} on the client that `SANDBAR_URL` and `SANDBAR_TOKEN` describe. */
export async function temporarySandbox(spec?: Spec): Promise<TemporarySandbox> {
  return defaultClient().temporarySandbox(spec);
}
