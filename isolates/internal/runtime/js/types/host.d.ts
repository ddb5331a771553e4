/** The function of bridge.cc. Those that compile throw [error, line, column]. */
interface Native {
  /** Calls the worker. A failure is thrown as JSON text. */
  (op: 0, name: string, args: string, body: string | ArrayBufferView): any;
  /** Compiles one of the runtime's libraries. */
  (op: 1, name: string): Function;
  /** Evaluates a cell. */
  (op: 2, source: string, name: string): Promise<{ ".repl_result": unknown }>;
  /** Compiles a CommonJS module. */
  (op: 3, source: string, name: string): Function;
  /** Compiles an ES module, and lists what it imports. */
  (op: 4, source: string, name: string): [number, ...string[]];
  /** Links and evaluates an ES module. */
  (op: 5, id: number): [Record<string, any>, Promise<void>?];
  /** Encodes UTF-8. */
  (op: 6, text: string): ArrayBuffer;
  /** Decodes UTF-8. */
  (op: 7, bytes: ArrayBufferView): string;
  /** Looks inside a promise, an iterator or a weak collection. */
  (op: 8, value: object): [any, any];
  /** Measures text as UTF-8. */
  (op: 9, text: string): number;
  /** Frees an ES module. */
  (op: 10, id: number): void;
}

/** What rewrite.js makes of a cell. */
interface Rewritten {
  code: string;
  constants?: string[];
  variables?: string[];
  /** The names that it assigns to anywhere, in whatever scope. */
  assigned?: string[];
  /** Each binding is a local name and the export behind it, or "*". */
  imports?: { specifier: string; bindings: [string, string][] }[];
  failure?: { message: string; line: number; column: number };
}

/** What the worker sends to start a run. */
interface Start {
  cell: Rewritten;
  /** A syntax error asks the worker to rewrite the cell and try again. */
  tentative?: boolean;
  sourceMap?: string;
  input?: unknown;
  env?: Record<string, string>;
  modules?: Record<string, string>;
  bindings?: string[];
  imports?: string[];
  library?: string;
  filesVersion: string;
  maxResult: number;
}

/** The state of one run. */
interface Run extends Start {
  settled?: boolean;
  returned?: boolean;
  value?: unknown;
  failure?: { error: unknown };
  ticks: (() => void)[];
  rejections: Map<Promise<unknown>, unknown>;
}

/** What boot.js shares with the libraries, as require("runtime"). */
interface Runtime {
  native: Native;
  /** The real global object. A library's globalThis is a view with the built-ins intact. */
  global: any;
  run: Run;
  call(name: string, args?: unknown, body?: string | ArrayBufferView): any;
  write(stream: "stdout" | "stderr", data: string | ArrayBufferView): void;
  /** Runs a callback of the event loop; what it throws is uncaught. */
  guard(callback: () => void): void;
  nextTick(callback: Function, ...args: unknown[]): void;
  /** Called at the start of each run. */
  onStart: (() => void)[];
  /** Gives the process's listeners a say; true if one took the event. */
  emit?: (event: string, ...args: unknown[]) => boolean;
  /** Whether a cell has to be parsed, to learn if it assigns to a constant. */
  mayAssignConstant?: (code: string) => boolean;
  timers?: { next(busy: boolean): number | undefined; fire(): void };
  tasks?: { waiting(): boolean; settle(text: string): void };
  syntaxErrors: WeakSet<object>;
  sourceMaps: Map<string, string>;
}

declare function require(name: string): any;
declare var module: { exports: any };
declare var exports: any;

interface ErrorConstructor {
  stackTraceLimit: number;
  prepareStackTrace?: (error: Error, sites: any[]) => string;
}
