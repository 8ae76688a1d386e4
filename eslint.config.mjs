import { createRequire } from "node:module";

// The project has no package.json: .ci/lint-scripts installs ESLint and these two packages under target/tools.
const require = createRequire(new URL("target/tools/lint-node/", import.meta.url));
const js = require("@eslint/js");
const globals = require("globals");

const page = "services/ui/assets/**/*.js";

export default [
  { ignores: ["target/"] },
  js.configs.recommended,
  {
    languageOptions: { ecmaVersion: 2022 },
    rules: {
      eqeqeq: "error",
      "max-len": ["error", { code: 120 }],
      "no-var": "error",
      "prefer-const": "error",
    },
  },
  { ignores: [page], languageOptions: { globals: globals.node } },
  { files: [page], languageOptions: { globals: globals.browser } },
];
