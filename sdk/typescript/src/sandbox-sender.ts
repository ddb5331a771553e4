import { hasCode } from "./errors.js";
import * as routes from "./generated/routes.js";
import type { SandboxInfo, Spec } from "./generated/wire.js";
import { existing, segment, type Request } from "./request.js";
import { call, type Sender, type Transport } from "./transport.js";

/** Bounds how often one request creates its sandbox, if something else keeps deleting the sandbox. */
const maxCreations = 3;

/**
 * @internal Carries the requests of one sandbox's handle. A node would create a missing sandbox with the default spec.
 * So if the handle has a spec, this sender forbids that, and creates the sandbox itself.
 */
export class SandboxSender implements Sender {
  /** Settles once the spec has been applied. Concurrent requests share it. */
  private specApplied?: Promise<unknown>;

  constructor(
    readonly transport: Transport,
    readonly name: string,
    /** With "existing", the sandbox is never created. */
    private readonly spec?: Spec | "existing",
  ) {
    segment(name); // Refuse a bad name now, and not at the first request.
  }

  async perform<T>(request: Request, attempt: (url: string) => Promise<T>): Promise<T> {
    if (!this.spec || request.skipSpec) return this.transport.perform(request, attempt);
    if (this.spec === "existing") return this.transport.perform(existing(request), attempt);
    for (let tries = 1; ; tries++) {
      const applied = this.applySpecOnce();
      await applied;
      try {
        if (request.checkExists)
          await call(this.transport, { ...routes.getSandbox(this.name), signal: request.signal });
        return await this.transport.perform(existing(request), attempt);
      } catch (error) {
        if (!hasCode(error, "sandbox_not_found") || !request.createsSandbox || tries === maxCreations) throw error;
        // The sandbox has been deleted since the spec was applied.
        if (this.specApplied === applied) this.specApplied = undefined;
        if (request.body instanceof ReadableStream && request.body.locked) throw error;
      }
    }
  }

  private applySpecOnce(): Promise<unknown> {
    this.specApplied ??= this.applySpec().catch((error) => {
      this.specApplied = undefined;
      throw error;
    });
    return this.specApplied;
  }

  /** Creates the sandbox. If the sandbox exists with another spec, this merges the handle's spec into it. */
  async applySpec(): Promise<SandboxInfo> {
    const { transport, name, spec = {} } = this;
    if (spec === "existing") return call(this, routes.getSandbox(name));
    const info = await call(transport, { ...routes.createSandbox(name, spec), repeatable: true }).catch((error) => {
      if (!hasCode(error, "spec_conflict")) throw error;
      return call(transport, { ...routes.updateSandbox(name, { keepNetwork: true }, spec), repeatable: true });
    });
    this.specApplied ??= Promise.resolve();
    return info;
  }
}
