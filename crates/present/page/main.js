// The frame around the sections: the title, the links and the theme.

import { comparisonPage } from "page/comparison.js";
import { load } from "page/data.js";
import { button, element } from "page/dom.js";
import { reportPage } from "page/report.js";

const root = document.documentElement;
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const theme = button("", () => setTheme(root.dataset.theme !== "dark"));

/** @param {boolean} isDark */
function setTheme(isDark) {
  root.dataset.theme = isDark ? "dark" : "light";
  theme.textContent = isDark ? "Light theme" : "Dark theme";
  dispatchEvent(new Event("themechange"));
}

setTheme(prefersDark.matches);
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));

const data = await load().catch((cause) => {
  document.body.append(element("p", { class: "warning" }, "This report cannot be read. If the file is a copy, copy it again; otherwise use a newer browser."));
  throw cause;
});
const page = data.kind === "report" ? reportPage(data) : comparisonPage(data);
const sections = page.sections.filter((section) => section !== null);
const links = sections.map((section) => element("a", { href: `#${section.id}` }, section.ariaLabel));
document.title = `${data.title} – stallscope`;
document.body.append(
  element("nav", {}, element("b", {}, "stallscope"), ...links, theme),
  element("main", {}, element("header", {}, element("h1", {}, data.title), ...page.subtitle), ...sections),
);
page.start();
