// Where memory was allocated: by site, and as a flame graph.

import { element, section, soft, warnings } from "page/dom.js";
import { Flame, byCategory } from "page/flame.js";
import { bytes, chain, number, place } from "page/format.js";
import { numbers, table } from "page/table.js";
import { Tree } from "page/tree.js";

/** @typedef {import("page/data.js").HeapSite} HeapSite */

const SUMS = /** @type {const} */ ([["live", "Live at the end"], ["peak", "Live at the peak"], ["allocated", "Allocated"]]);

/** @param {number} value @param {number} error */
const withError = (value, error) => bytes(value) + (error ? ` ±${Math.ceil((100 * error) / Math.max(value, 1))}%` : "");

/** @param {HeapSite[]} sites */
function list(sites) {
  /** @type {import("page/table.js").Column<HeapSite>[]} */
  const columns = [
    ...SUMS.map(([sum, title]) => ({
      title,
      kind: /** @type {const} */ ("number"),
      value: (/** @type {HeapSite} */ site) => site[`${sum}_bytes`],
      show: (/** @type {HeapSite} */ site) => withError(site[`${sum}_bytes`], site[`${sum}_error_bytes`]),
    })),
    numbers("Calls", (site) => site.allocations, number),
    numbers("Growth", (site) => site.growth_bytes_per_second ?? 0, (rate) => (rate ? `${bytes(rate)}/s` : "–")),
    { title: "Function", kind: "wide", value: (site) => site.function + (site.kind === "mapping" ? " [mmap]" : "") },
    { title: "Line", value: place },
  ];
  const stack = (/** @type {HeapSite["stacks"][0]} */ it) =>
    element("p", {}, soft(`${bytes(it.live_bytes)} live of ${bytes(it.allocated_bytes)} `), element("code", {}, chain(it.stack)));
  return table(columns, sites, (site) => () => element("div", { class: "pane" }, ...site.stacks.map(stack))).node;
}

/** @param {import("page/data.js").HeapTrees} trees */
function graph(trees) {
  const tree = new Tree(trees.paths);
  const menu = element("select", { "aria-label": "Which bytes" }, ...SUMS.map(([sum, title]) => new Option(title, sum)));
  const flame = new Flame(tree, byCategory(tree, ({ weight }) => bytes(weight)), [menu], "Heap flame graph");
  const show = () => {
    tree.select((own) => [own.samples, own.weights].forEach((column) => column.set(trees[SUMS[menu.selectedIndex][0]])));
    flame.update();
  };
  menu.addEventListener("change", show);
  return { node: flame.node, show };
}

/** @param {import("page/data.js").Heap} view @param {?import("page/data.js").HeapTrees} trees */
export function heap(view, trees) {
  const flame = trees && view.sites.length > 0 ? graph(trees) : null;
  const totals = SUMS.map(([sum, title]) => `${title}: ${withError(view[`${sum}_bytes`], view[`${sum}_error_bytes`])}`).join(" · ");
  const older = view.attached && soft("Blocks from before the recording are not counted, so those that replace them are live here too.");
  const sites = section("Heap", [flame && soft(totals)], ...warnings(view.warnings), flame && list(view.sites), older);
  return { nodes: [sites, flame?.node ?? null], start: () => flame?.show() };
}
