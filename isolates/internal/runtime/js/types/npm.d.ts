// The bundles in generated/ have no types, and Node's are not installed.
declare module "node:*";
declare module "npm/*";
declare module "pyodide.*";
