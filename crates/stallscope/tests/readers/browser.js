// Opens a file in the Chromium that is on the PATH, and notes whatever a page that works offline must not do.

import { execSync } from "node:child_process";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

export async function visit(file, use, options = {}) {
  const browser = await chromium.launch({ executablePath: execSync("command -v chromium").toString().trim() });
  try {
    const page = await browser.newPage({ viewport: { width: 1280, height: 1400 }, ...options });
    const [url, faults] = [pathToFileURL(file).href, []];
    page.on("console", (message) => ["error", "warning"].includes(message.type()) && faults.push(message.text()));
    page.on("pageerror", (error) => faults.push(String(error)));
    page.on("dialog", (dialog) => faults.push(`dialog: ${dialog.message()}`) && dialog.dismiss());
    page.on("request", (request) => request.url() !== url && !request.url().startsWith("data:") && faults.push(`request: ${request.url()}`));
    await page.route(/^https?:/, (route) => route.abort());
    await page.goto(url);
    console.log(JSON.stringify({ ...(await use(page)), faults }));
  } finally {
    await browser.close();
  }
}
