/// <reference lib="esnext.disposable" preserve="true" />

export { getSandbox, Sandbar, temporarySandbox } from "./client.js";
export {
  AccessError,
  CommandError,
  ConflictError,
  InvalidRequestError,
  NotFoundError,
  OutcomeUnknownError,
  ProcessExitedError,
  SandbarError,
  UnavailableError,
  WaitTimeoutError,
} from "./errors.js";
export type { Files, Watcher } from "./files.js";
export type * from "./generated/wire.js";
export type { Process } from "./process.js";
export type { Bindings, ExecOptions, Output, RunOptions, StreamEvent } from "./runs.js";
export type { Sandbox, TemporarySandbox } from "./sandbox.js";
export type { Terminal, TerminalOptions } from "./terminal.js";
export type { Options } from "./transport.js";
