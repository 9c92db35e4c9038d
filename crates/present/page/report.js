// The page of one recording. The timeline chooses samples, and the flame graph and the functions follow it.

import { element, soft } from "page/dom.js";
import { findings } from "page/findings.js";
import { Flame, byCategory } from "page/flame.js";
import { bytes, counted, time } from "page/format.js";
import { functions } from "page/functions.js";
import { gpu } from "page/gpu.js";
import { heap } from "page/heap.js";
import { calls, runQueue, threads } from "page/latency.js";
import { memory } from "page/memory.js";
import { processes } from "page/processes.js";
import { quality } from "page/quality.js";
import { Timeline } from "page/timeline.js";
import { Tree } from "page/tree.js";
import { waits } from "page/waits.js";

/**
 * The flags that select the same samples in the terminal.
 * @param {string[]} given Those that the page was made with. @param {number[]} range In microseconds. @param {number} [tid]
 */
function asFilters(given, range, tid) {
  const seconds = (/** @type {string} */ flag) => given.filter((it) => it.startsWith(flag)).map((it) => Number(it.slice(flag.length)));
  const [from, to] = [Math.max(range[0] / 1e6, ...seconds("--from ")), Math.min(range[1] / 1e6, ...seconds("--to "))];
  const kept = given.filter((it) => !/^--(from|to) /.test(it) && !(tid !== undefined && it.startsWith("--thread")));
  return [...kept, from && `--from ${from}`, isFinite(to) && `--to ${to}`, tid !== undefined && `--thread ${tid}`].filter(Boolean).join(" ");
}

/** @param {import("page/data.js").Report} report */
function explorer(report) {
  const tree = new Tree(report.paths);
  const describe = (/** @type {import("page/tree.js").Amount} */ { samples, weight }) =>
    [report.has_waits ? "" : counted(samples, "sample"), report.is_time ? time(weight) : "", report.is_bytes ? bytes(weight) : ""].filter(Boolean).join(", ");
  const timeline = new Timeline(report, tree, select);
  const [flame, list] = [new Flame(tree, byCategory(tree, describe), [timeline.menu]), functions(report, tree)];
  const fillList = () => list.replace(tree.functions().filter(({ name }) => flame.matches?.[name] ?? true));
  flame.search.addEventListener("input", fillList);

  function select() {
    const [from, to] = timeline.range ?? [0, Infinity];
    tree.select((own) => {
      for (const { times, nodes, weights } of timeline.thread < 0 ? report.threads : [report.threads[timeline.thread]]) {
        for (let index = 0; index < times.length && times[index] < to; index++) {
          if (times[index] < from) continue;
          own.samples[nodes[index]]++;
          own.weights[nodes[index]] += weights[index];
        }
      }
    });
    const filter = timeline.range || timeline.thread >= 0 ? asFilters(report.filters, [from, to], report.threads[timeline.thread]?.tid) : "";
    timeline.summary.replaceChildren(element("b", {}, filter ? "Selected" : "All"), `: ${describe(tree.whole)} `, filter && element("code", { class: "command" }, filter));
    flame.update();
    fillList();
  }

  return { timeline, nodes: [timeline.node, flame.node, list.node] };
}

/** @param {import("page/data.js").Report} report */
export function reportPage(report) {
  const view = report.samples > 0 ? explorer(report) : null;
  const showRange = (/** @type {[number, number]} */ range) => {
    view?.timeline.choose(range, -1);
    view?.timeline.node.scrollIntoView();
  };
  const allocations = report.heap && heap(report.heap, report.heap_trees);
  const sections = [
    findings(report.findings, report.idle),
    ...(view?.nodes ?? []),
    report.waits?.waits.length ? waits(report.waits) : null,
    report.processes && report.processes.count > 1 ? processes(report.processes, showRange) : null,
    ...(allocations?.nodes ?? []),
    report.memory && memory(report.memory),
    report.gpu && gpu(report, report.gpu, (range) => view?.timeline.choose(range, -1), showRange),
    report.trace?.functions.length ? calls(report.trace) : null,
    report.time?.threads.length ? threads(report.time) : null,
    report.sched?.processes.length ? runQueue(report.sched) : null,
    quality(report),
  ];
  const start = () => {
    view?.timeline.refresh();
    const { from_ns, to_ns } = report.findings.find((it) => it.kind === "trigger") ?? {};
    if (to_ns) view?.timeline.choose([(from_ns ?? 0) / 1000, to_ns / 1000], -1);
    allocations?.start();
  };
  return { subtitle: [soft(report.counts, report.filters.length > 0 && `, selected by ${report.filters.join(" ")}`)], sections, start };
}
