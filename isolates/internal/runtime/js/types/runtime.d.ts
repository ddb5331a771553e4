// The type of require("runtime").
declare const runtime: Runtime;
export = runtime;
