import { asOutcomeUnknown, asUnavailable, ConnectionFailure, hasCode } from "./errors.js";

/** @internal How long a response may be silent before it counts as broken. A node sends a heartbeat every 10 s. */
export const stallMs = 45_000;

/** @internal Spaces out the attempts in a series of failures, and ends the series after `retryForMs`. */
export class Backoff {
  private failures = 0;
  private deadline = 0;
  private lastFailureAt = -Infinity;
  /** Some attempt may have reached a node. */
  private sent = false;

  constructor(
    private readonly nodeCount: number,
    private readonly retryForMs: number,
    private readonly signal?: AbortSignal,
  ) {}

  /**
   * Pauses after a failure. Once the failures have gone on for too long, it throws the error for the caller:
   * OutcomeUnknownError if the request has effects and may have reached a node, and otherwise UnavailableError.
   */
  async wait(error: unknown, hasEffects = false): Promise<void> {
    const now = performance.now();
    if (now - this.lastFailureAt > stallMs) {
      // The last attempt worked for a while, so this failure starts a new series.
      this.failures = 0;
      this.deadline = now + this.retryForMs;
    }
    this.lastFailureAt = now;
    this.failures++;
    this.sent ||= error instanceof ConnectionFailure && error.sent;
    const overloaded = hasCode(error, "overloaded");
    // Each node is tried once, however little time there is, and without a pause.
    if (this.failures < this.nodeCount && !overloaded) return;
    const left = this.deadline - now;
    if (left <= 0) throw hasEffects && this.sent ? asOutcomeUnknown(error as Error) : asUnavailable(error);
    const pause = overloaded ? 1000 : Math.min(25 * 2 ** this.failures, 1000);
    await new Promise((resolve) => setTimeout(resolve, Math.min(pause * (1 + Math.random() / 2), left)));
    this.signal?.throwIfAborted();
  }
}
