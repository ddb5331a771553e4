import js from "@eslint/js";
import typescript from "typescript-eslint";

export default [
  { ignores: ["dist/"] },
  js.configs.recommended,
  ...typescript.configs.recommended,
  // These use the globals of Node and of a page.
  { files: ["test/**", "bench/**"], rules: { "no-undef": "off" } },
];
