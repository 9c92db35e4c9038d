// The table of functions, with the hot lines and the instructions of each.

import { element, legend, meter, section, soft } from "page/dom.js";
import { counted, number, percent, place, time } from "page/format.js";
import { numbers, table } from "page/table.js";

/**
 * @typedef {import("page/data.js").Report} Report
 * @typedef {import("page/tree.js").FunctionRow} Row
 */

const STALLS = /** @type {const} */ ([
  ["retiring", "Retiring", "good"],
  ["frontend_bound", "Front end", "library"],
  ["bad_speculation", "Bad speculation", "kernel"],
  ["backend_bound", "Back end", "more"],
]);

/** @param {number} share @param {import("page/dom.js").Child[]} cells */
function heated(share, ...cells) {
  const style = `background: color-mix(in srgb, var(--more) ${Math.round(60 * Math.sqrt(share))}%, transparent)`;
  return element("div", { style }, element("span", { class: "number" }, share ? percent(share) : ""), ...cells);
}

/** @param {import("page/data.js").Line[]} lines */
function linesPane(lines) {
  const all = lines.reduce((sum, { samples }) => sum + samples, 0);
  const rows = lines.map((line) => heated(line.samples / all, element("span", { class: "soft", title: line.file }, place(line)), element("span", {}, line.source)));
  return element("div", { class: "pane", tabindex: "0" }, element("h3", {}, "Hot lines"), element("div", { class: "listing code" }, ...rows));
}

/** @param {import("page/data.js").Listing} listing */
function instructionsPane({ self, instructions }) {
  const list = element("div", { class: "listing code" });
  let [last, hottest, most] = ["", list, 0];
  for (const instruction of instructions) {
    const { address, text, source, line, jump_target, share } = instruction;
    if (line && place(instruction) !== last) list.append(element("div", {}, element("span", { class: "source" }, soft(place(instruction)), "  ", source)));
    last = place(instruction);
    const row = heated(share, soft(`${jump_target ? "›" : " "} ${address.toString(16)}`), element("span", {}, text));
    list.append(row);
    if (share > most) [hottest, most] = [row, share];
  }
  const pane = element("div", { class: "pane", tabindex: "0" }, element("h3", {}, `Instructions, with ${counted(self, "sample")}`), list);
  requestAnimationFrame(() => (pane.scrollTop = hottest.offsetTop - pane.clientHeight / 2));
  return pane;
}

/** @param {Report} report @param {import("page/tree.js").Tree} tree */
export function functions(report, tree) {
  const about = (/** @type {Row} */ row) => tree.names[row.name];
  const key = (/** @type {{name: string, module: string}} */ { name, module }) => `${module}/${name}`;
  const stalls = new Map(report.topdown?.functions.filter((it) => !it.few_samples).map((it) => [key(it), it]));
  const share = (/** @type {number} */ value) => element("span", { class: "metered" }, meter([[value, "accent"]]), percent(value));
  /** @type {import("page/table.js").Column<Row>[]} */
  const columns = [
    numbers("Self", (row) => row.self.weight / tree.whole.weight, share),
    numbers("Total", (row) => row.total.weight / tree.whole.weight, percent),
    report.has_waits ? numbers("Time", (row) => row.self.weight, time) : numbers("Samples", (row) => row.self.samples, number),
    { title: "Function", kind: "wide", value: (row) => about(row).name, show: (row) => about(row).short ?? about(row).name },
    { title: "Module", value: (row) => about(row).module, show: (row) => soft(about(row).module) },
  ];
  if (stalls.size) {
    const bar = (/** @type {Row} */ row) => {
      const found = stalls.get(key(about(row)));
      const title = STALLS.flatMap(([name, label]) => (found && found[name] !== null ? `${label} ${percent(found[name])}` : [])).join(", ");
      return found && meter(STALLS.map(([name, , color]) => [found[name] ?? 0, color]), "long", title);
    };
    columns.push(
      numbers("IPC", (row) => stalls.get(key(about(row)))?.ipc ?? null, (ipc) => ipc.toFixed(2)),
      { title: "Top-down", value: (row) => stalls.get(key(about(row)))?.retiring ?? null, show: bar },
    );
  }
  const list = table(columns, [], (row) => {
    const lines = report.lines.filter(({ name }) => name === row.name);
    const listings = report.asm.functions.filter((listing) => key(listing) === key(about(row)));
    const panes = () => element("div", { class: "panes" }, lines.length > 0 && linesPane(lines), ...listings.map(instructionsPane));
    return lines.length || listings.length ? panes : null;
  });
  const colors = stalls.size > 0 && legend(Object.fromEntries(STALLS.map(([, label, color]) => [label, color])));
  const notes = ["Lines, instructions and top-down shares are of the whole recording, whatever is selected.", ...report.asm.source_notes];
  return { node: section("Functions", [colors], list.node, element("p", { class: "soft" }, notes.join(" "))), replace: list.replace };
}
