// What to fix first.

import { element, prose, section, soft } from "page/dom.js";
import { time } from "page/format.js";

/** @param {import("page/data.js").Finding} finding @param {number} index */
function item(finding, index) {
  const { nature = "caution", file, at_stake_ns = 0 } = finding;
  const where = finding.function && element("p", {}, soft("Where: "), element("code", {}, finding.function, file && `, ${file}:${finding.line}`));
  return element(
    "li",
    { class: nature },
    element("span", { class: "rank" }, nature === "caution" ? "!" : String(index + 1)),
    element(
      "div",
      {},
      element("h3", {}, finding.title),
      element("p", {}, ...(nature === "caution" ? prose(finding.evidence) : [finding.evidence])),
      where,
      element("p", {}, soft("Fix: "), ...prose(finding.advice)),
      finding.command && element("code", { class: "command" }, finding.command),
    ),
    nature !== "caution" && soft(`${time(at_stake_ns)} at stake`),
  );
}

/** @param {import("page/data.js").Finding[]} all */
export function findings(all) {
  const nothing = element("p", {}, "Nothing stands out: the time is spread over many functions, with no notable waiting or contention in what was recorded.");
  return section("Findings", [], all.length ? element("ol", { class: "findings" }, ...all.map(item)) : nothing);
}
