import type { ExecResult } from "./generated/wire.js";

/** A request failed. Code that throws, and a command that exits with 1, are results and not errors. */
export class SandbarError extends Error {
  override name = "SandbarError";

  constructor(
    /** A stable name for the failure: one of the HTTP API's codes, or `command_failed`. */
    readonly code: string,
    message: string,
    /** The HTTP status, or 0 if no node answered. */
    readonly status = 0,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** The request is malformed, or over a limit. */
export class InvalidRequestError extends SandbarError {
  override name = "InvalidRequestError";
}

/** The token is not valid or lacks the scope, or a policy forbids the request. */
export class AccessError extends SandbarError {
  override name = "AccessError";
}

/** There is no such sandbox, file, process or snapshot. */
export class NotFoundError extends SandbarError {
  override name = "NotFoundError";
}

/** The request does not fit the present state of a sandbox or a file. */
export class ConflictError extends SandbarError {
  override name = "ConflictError";
}

/** A process ended before the port opened or the line was printed. */
export class ProcessExitedError extends SandbarError {
  override name = "ProcessExitedError";
}

/** A wait for a port, a line of output or an exit ran out of time. */
export class WaitTimeoutError extends SandbarError {
  override name = "WaitTimeoutError";
}

/** No node accepted the request in time. The request had no effect. */
export class UnavailableError extends SandbarError {
  override name = "UnavailableError";
}

/** The answer was lost. The request may have had its effect, so it was not repeated. */
export class OutcomeUnknownError extends SandbarError {
  override name = "OutcomeUnknownError";
}

/** A command that the SDK ran for you, such as git, failed. */
export class CommandError extends SandbarError {
  override name = "CommandError";

  constructor(
    what: string,
    readonly result: ExecResult,
  ) {
    const ending = result.timedOut ? "timed out" : `exited with ${result.exitCode}`;
    super("command_failed", `${what} ${ending}: ${result.stderr.trim().slice(-2000)}`);
  }
}

/** @internal */
export interface Problem {
  code: string;
  detail: string;
  status: number;
}

/** The class of error for a code, or else for a status. */
const errorClasses: Record<string | number, typeof SandbarError> = {
  outcome_unknown: OutcomeUnknownError,
  process_exited: ProcessExitedError,
  wait_timeout: WaitTimeoutError,
  400: InvalidRequestError,
  401: AccessError,
  403: AccessError,
  404: NotFoundError,
  409: ConflictError,
  412: ConflictError,
  413: InvalidRequestError,
  416: InvalidRequestError,
  422: InvalidRequestError,
  429: UnavailableError,
  503: UnavailableError,
};

/** @internal */
export function errorOf({ code, detail, status }: Problem): SandbarError {
  return new (errorClasses[code] ?? errorClasses[status] ?? SandbarError)(code, detail, status);
}

/** @internal */
export function hasCode(error: unknown, ...codes: string[]): error is SandbarError {
  return error instanceof SandbarError && codes.includes(error.code);
}

/** @internal A connection failed. Unless it was `sent`, the node cannot have seen the request. */
export class ConnectionFailure extends Error {
  constructor(
    readonly sent: boolean,
    cause: unknown,
  ) {
    let root = cause;
    while (root instanceof Error && root.cause) root = root.cause;
    super(root instanceof Error ? root.message || (root as { code?: string }).code : String(root), { cause });
  }
}

/** @internal Returns the error for a failed response, which is a node's problem or a proxy's page. */
export function responseError(status: number, text: string): Error {
  try {
    const problem = JSON.parse(text);
    if (typeof problem.code === "string") return errorOf(problem);
  } catch {
    // A response that is not JSON did not come from a node.
  }
  const detail = `something that is not a node answered ${status}: ${text.slice(0, 200)}`;
  const proxyLostNode = status >= 502 && status <= 504;
  return proxyLostNode ? new ConnectionFailure(true, detail) : errorOf({ code: "internal", detail, status });
}

/** @internal Reports whether another attempt may succeed. */
export function isTransient(error: unknown): boolean {
  return (
    error instanceof ConnectionFailure || error instanceof UnavailableError || error instanceof OutcomeUnknownError
  );
}

/** @internal */
export function asOutcomeUnknown(cause: Error): SandbarError {
  return new OutcomeUnknownError(
    "outcome_unknown",
    `the answer was lost (${cause.message}), so the request may have had its effect; check, or give an idempotencyKey`,
    0,
    { cause },
  );
}

/** @internal Turns the failure of a connection into an UnavailableError, and leaves a node's own error as it is. */
export function asUnavailable(error: unknown): unknown {
  return error instanceof ConnectionFailure
    ? new UnavailableError("unavailable", `no node answers: ${error.message}`, 0, { cause: error.cause })
    : error;
}
