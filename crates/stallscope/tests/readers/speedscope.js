// Imports a profile into speedscope, and prints its table of functions. usage: speedscope.js FILE

import { fileURLToPath } from "node:url";
import { visit } from "./browser.js";

await visit(fileURLToPath(new URL("../../../../node_modules/speedscope/dist/release/index.html", import.meta.url)), async (page) => {
  await page.locator("input[type=file]").setInputFiles(process.argv[2]);
  await page.getByText("Sandwich").click();
  await page.locator("tr:has(td)").first().waitFor();
  return { rows: await page.locator("tr:has(td)").evaluateAll((all) => all.map((row) => [...row.cells].map((cell) => cell.innerText.trim()))) };
});
