import js from "@eslint/js";

export default [
  { ignores: ["**/generated/", "**/console/", "bin/", "sdk/typescript/"] },
  js.configs.recommended,
  { rules: { "no-unused-vars": ["error", { argsIgnorePattern: "^_$" }] } },
  {
    files: ["**/runtime/js/**/*.js"],
    languageOptions: { sourceType: "commonjs", globals: { WebAssembly: "readonly" } },
  },
  { files: ["**/workerd/*.js"], languageOptions: { globals: { Response: "readonly" } } },
  { files: ["**/overlays/**"], languageOptions: { globals: { fetch: "readonly", URL: "readonly" } } },
  // These run in a sandbox and on Node, and use the globals of both.
  { files: ["**/testdata/**"], rules: { "no-undef": "off" } },
];
