import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { languageOptions: { globals: globals.browser } },
  { files: ["crates/stallscope/tests/**"], languageOptions: { globals: globals.node } },
  // Names come from the target, so nothing may be parsed as markup.
  { rules: { "no-restricted-properties": ["error", ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property }))] } },
];
