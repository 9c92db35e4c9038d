// Frame times, their counters, and the use of whole GPUs.

import { button, color, element, keepDrawn, prepare, section, soft, spark, warnings } from "page/dom.js";
import { counted, number, percent, time } from "page/format.js";
import { numbers, table } from "page/table.js";
import { drawFrames } from "page/timeline.js";

/**
 * @typedef {import("page/data.js").Gpu} Gpu
 * @typedef {(range: [number, number]) => void} Select
 */

const CHART_HEIGHT = 110;
const SPARK_BARS = 60;

/** @param {import("page/data.js").Report} report @param {number} longest */
function chart(report, longest) {
  const canvas = element("canvas", { role: "img", "aria-label": "Each frame's time" });
  keepDrawn(canvas, () => {
    const { context, width } = prepare(canvas, CHART_HEIGHT);
    drawFrames(context, report, width, 16, CHART_HEIGHT - 16);
    for (const part of [1, 0.5]) {
      const y = CHART_HEIGHT - part * (CHART_HEIGHT - 16);
      context.fillStyle = color("line");
      context.fillRect(0, y, width, 1);
      context.fillStyle = color("soft");
      context.fillText(time(part * longest), 0, y - 7);
    }
  });
  return canvas;
}

/** @param {import("page/data.js").Report} report @param {Gpu} view @param {NonNullable<Gpu["times"]>} times @param {Select} select */
function frames(report, view, times, select) {
  const spreads = Object.entries({ Frame: times.frame, "CPU time": times.cpu, "In the swap": times.swap, "GPU span": times.gpu });
  /** @type {import("page/table.js").Column<typeof spreads[number]>[]} */
  const percentiles = [
    { title: "Time", kind: "wide", value: ([name]) => name },
    numbers("Median", ([, it]) => it?.p50_ns ?? null, time),
    numbers("p90", ([, it]) => it?.p90_ns ?? null, time),
    numbers("p99", ([, it]) => it?.p99_ns ?? null, time),
    numbers("Max", ([, it]) => it?.max_ns ?? null, time),
  ];
  /** @type {import("page/table.js").Column<Gpu["counters"][number]>[]} */
  const counters = [
    { title: "Counter", kind: "wide", value: (it) => it.name },
    numbers("Mean", (it) => it.mean, number),
    numbers("Min", (it) => it.min, number),
    numbers("Max", (it) => it.max, number),
    numbers("Frames", (it) => it.frames, number),
  ];
  /** @type {import("page/table.js").Column<Gpu["worst_frames"][number]>[]} */
  const worst = [
    numbers("Longest frames", (it) => it.frame_ns, time),
    numbers("At", (it) => it.start_ns, (at) => `${(at / 1e9).toFixed(3)} s`),
    numbers("CPU time", (it) => it.cpu_ns, time),
    numbers("GPU span", (it) => it.gpu_ns, time),
    { title: "Sampled meanwhile", kind: "wide", value: (it) => it.functions.slice(0, 3).map(({ name, samples }) => `${name} (${samples})`).join(", ") },
    { title: "", value: () => null, show: (it) => button("Show stacks ›", () => select([Math.floor(it.start_ns / 1e3), Math.ceil((it.start_ns + it.frame_ns) / 1e3)])) },
  ];
  const rate = `${counted(report.frames.starts.length, "frame")} at ${times.frames_per_second.toFixed(1)} a second, ${number(view.dropped_frames)} dropped `;
  return [
    element("p", {}, rate, soft(`on ${view.contexts[0].renderer}`)),
    chart(report, times.frame.max_ns),
    element("div", { class: "panes" }, table(percentiles, spreads).node, view.counters.length > 1 && table(counters, view.counters.slice(1)).node),
    table(worst, view.worst_frames.slice(0, 5)).node,
  ];
}

/** @param {Gpu["devices"][number]} device */
function device({ name, id, metrics }) {
  /** @typedef {[string, import("page/data.js").MetricSeries]} Row */
  const isShare = (/** @type {string} */ metric) => !/_(bytes|watts)$/.test(metric);
  const write = (/** @type {string} */ metric, /** @type {number} */ value) =>
    isShare(metric) ? percent(value) : metric.endsWith("watts") ? `${value.toFixed(1)} W` : `${number(value / 2 ** 20)} MiB`;
  const series = (/** @type {Row} */ [metric, { readings, max }]) => {
    const step = Math.ceil(readings.length / SPARK_BARS);
    const peak = (/** @type {number} */ bar) => Math.max(...readings.slice(bar * step, (bar + 1) * step).map(({ value }) => value));
    return spark(Array.from({ length: Math.ceil(readings.length / step) }, (_, bar) => peak(bar)), isShare(metric) ? 1 : max);
  };
  /** @type {import("page/table.js").Column<Row>[]} */
  const columns = [
    { title: "Metric", kind: "wide", value: ([metric]) => metric },
    { title: "Mean", kind: "number", value: ([, it]) => it.mean, show: ([metric, it]) => write(metric, it.mean) },
    { title: "Peak", kind: "number", value: ([, it]) => it.max, show: ([metric, it]) => write(metric, it.max) },
    { title: "Over time", value: () => null, show: series },
  ];
  return [element("h3", {}, name, soft(` ${id}, all of its users`)), table(columns, Object.entries(metrics)).node];
}

/** @param {import("page/data.js").Report} report @param {Gpu} view @param {Select} select */
export function gpu(report, view, select) {
  return section("GPU", [], ...warnings(view.warnings), ...(view.times ? frames(report, view, view.times, select) : []), ...view.devices.flatMap(device));
}
