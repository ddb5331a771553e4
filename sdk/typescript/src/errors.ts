import type { ExecResult } from "./generated/wire.js";

/** A request failed. Code that throws, and a command that exits with 1, are results and not errors. */
export class SandbarError extends Error {
  override name = "SandbarError";

  constructor(
    /** Stable: one of the HTTP API's codes, or `command_failed`. */
    readonly code: string,
    message: string,
    /** 0 if no node answered. */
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

/** The token is not valid or may not do this, or policy forbids it. */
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

/** A process ended before what was waited for. */
export class ProcessExitedError extends SandbarError {
  override name = "ProcessExitedError";
}

/** What was waited for did not happen in time. */
export class WaitTimeoutError extends SandbarError {
  override name = "WaitTimeoutError";
}

/** No node would take the request in time. It had no effect. */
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

const kinds: Record<string | number, typeof SandbarError> = {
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
  return new (kinds[code] ?? kinds[status] ?? SandbarError)(code, detail, status);
}

/** @internal */
export function is(error: unknown, ...codes: string[]): error is SandbarError {
  return error instanceof SandbarError && codes.includes(error.code);
}

/** @internal A connection failed. Unless it was `sent`, the node cannot have seen the request. */
export class Broken extends Error {
  constructor(
    readonly sent: boolean,
    cause: unknown,
  ) {
    let root = cause;
    while (root instanceof Error && root.cause) root = root.cause;
    super(root instanceof Error ? root.message || (root as { code?: string }).code : String(root), { cause });
  }
}
