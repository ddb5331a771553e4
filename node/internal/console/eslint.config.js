import js from "@eslint/js";
import typescript from "typescript-eslint";

export default [
  { ignores: ["generated/"] },
  js.configs.recommended,
  ...typescript.configs.recommended,
  // What a sandbox names or prints must never become markup.
  {
    rules: {
      "no-restricted-syntax": [
        "error",
        {
          selector:
            ":matches(Identifier, JSXIdentifier)" +
            "[name=/^(dangerouslySetInnerHTML|innerHTML|outerHTML|insertAdjacentHTML)$/]",
          message: "Render text.",
        },
      ],
    },
  },
  // These use the globals of Node and of a page.
  { files: ["testdata/**"], rules: { "no-undef": "off" } },
];
