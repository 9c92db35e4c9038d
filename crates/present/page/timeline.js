// A row of activity for each thread, in which a drag selects a range of time.

import { button, color, element, keepDrawn, prepare, section, soft } from "page/dom.js";
import { bytes } from "page/format.js";

/** @typedef {import("page/data.js").Report} Report */

export const AXIS = 22;
export const ROW = 32;
const MAX_THREADS = 64;
const CATEGORIES = ["own", "python", "java", "library", "kernel", "unknown"];

/**
 * Each frame's time as a bar, the longest in front. Returns the time of the whole height.
 * @param {CanvasRenderingContext2D} context @param {{starts: number[], lengths: number[]}} frames @param {number} duration_us
 * @param {number} width @param {number} top @param {number} height
 */
export function drawFrames(context, { starts, lengths }, duration_us, width, top, height) {
  const [longest, scale] = [lengths.reduce((a, b) => Math.max(a, b), 1), width / duration_us];
  const columns = new Float64Array(Math.ceil(width));
  starts.forEach((start, index) => {
    const end = Math.min(columns.length, (start + lengths[index]) * scale);
    for (let x = Math.floor(start * scale); x < end; x++) columns[x] = Math.max(columns[x], lengths[index]);
  });
  context.fillStyle = color("good");
  columns.forEach((length, x) => length && context.fillRect(x, top + height, 1, -Math.max(1, (height * length) / longest)));
  return longest;
}

/**
 * Round times with a line down from each.
 * @param {CanvasRenderingContext2D} context @param {[number, number]} range In microseconds. @param {number} width @param {number} height
 */
export function drawAxis(context, [from, to], width, height) {
  const least = (90 * (to - from)) / width;
  const step = [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(least))).find((size) => size >= least) ?? least;
  for (let time = step * Math.ceil(from / step); time < to; time += step) {
    const x = Math.round(((time - from) * width) / (to - from));
    context.fillStyle = color("line");
    if (time) context.fillRect(x, 0, 1, height);
    context.fillStyle = color("soft");
    context.fillText(`${Number((time / 1e6).toFixed(8))} s`, x + 5, AXIS / 2 + 1);
  }
}

/**
 * Resident memory from zero up, with that of files on top of the anonymous.
 * @param {CanvasRenderingContext2D} context @param {Report} report @param {number} width @param {number} bottom @param {number} height
 */
function drawResident(context, { resident, duration_us }, width, bottom, height) {
  const [scale, x] = [height / highestResident(resident), (/** @type {number} */ time) => (time * width) / duration_us / 1000];
  for (const [paint, withFiles] of /** @type {const} */ ([["unknown", 1], ["good", 0]])) {
    context.beginPath();
    context.moveTo(x(resident[0].time_ns), bottom);
    for (const it of resident) context.lineTo(x(it.time_ns), bottom - scale * (it.anonymous_bytes + withFiles * it.file_bytes));
    context.lineTo(x(resident[resident.length - 1].time_ns), bottom);
    context.fillStyle = color(paint);
    context.fill();
  }
}

/** @param {Report["resident"]} readings */
const highestResident = (readings) => readings.reduce((most, it) => Math.max(most, it.anonymous_bytes + it.file_bytes), 1);

export class Timeline {
  /** In microseconds, without the end. @type {?[number, number]} */
  range = null;
  /** The index of the one thread that is chosen, or -1. */
  thread = -1;
  canvas = element("canvas", { role: "img", "aria-label": "Samples over time. The From and To fields select a range." });
  /** For each row, the weight of each category in each interval. @type {Float64Array[]} */
  bins = [];
  summary = element("span", { id: "selected", "aria-live": "polite" });
  clear = button("Clear", () => this.choose(null, -1));
  fields = ["From", "To"].map((name) => element("input", { type: "number", min: "0", step: "any", "aria-label": `${name}, in seconds`, placeholder: name }));

  /** @param {Report} report @param {import("page/tree.js").Tree} tree @param {() => void} changed */
  constructor(report, tree, changed) {
    this.report = report;
    this.tree = tree;
    this.changed = changed;
    this.firstRow = Number(report.frames.starts.length > 0);
    this.hasResident = report.resident.length > 1;
    this.labels = report.threads.slice(0, MAX_THREADS).map(({ name, tid, process }, index) => {
      const label = button(name, () => this.choose(this.range, this.thread === index ? -1 : index), { title: `${name}, thread ${tid} of ${process}` });
      label.append(" ", element("small", { style: "opacity: .7" }, String(tid)));
      return label;
    });
    this.menu = element("select", { "aria-label": "Thread" }, new Option("All threads"));
    report.threads.forEach(({ name, tid }) => this.menu.append(new Option(`${name} (${tid})`)));
    this.menu.addEventListener("change", () => this.choose(this.range, this.menu.selectedIndex - 1));
    for (const field of this.fields) {
      field.addEventListener("change", () => {
        const [from, to] = this.fields.map(({ valueAsNumber }) => Math.round(1e6 * valueAsNumber));
        this.range = from || to ? [from || 0, to || Infinity] : null;
        this.refresh();
      });
    }
    const about = "Resident memory, from zero up: anonymous in green, and files in grey";
    const memory = this.hasResident && element("span", { class: "row", title: about }, `RSS, up to ${bytes(highestResident(report.resident))}`);
    const names = element("div", {}, this.firstRow > 0 && element("span", { class: "row" }, "Frame times"), ...this.labels, memory);
    const unshown = report.threads.length - this.labels.length;
    const hint = soft(`Drag to select a range, and click a thread to see it alone.${unshown ? ` ${unshown} quieter threads are in the flame graph's menu.` : ""}`);
    hint.classList.add("push");
    const status = element("div", { class: "bar" }, this.summary, hint);
    this.node = section("Timeline", [...this.fields, this.clear], element("div", { class: "timeline" }, names, this.canvas), status);
    keepDrawn(this.canvas, () => this.draw());
    this.canvas.addEventListener("pointerdown", (event) => this.drag(event));
  }

  /** @param {?[number, number]} range @param {number} thread */
  choose(range, thread) {
    [this.range, this.thread] = [range, thread];
    this.fields.forEach((field, end) => (field.value = range && isFinite(range[end]) ? String(range[end] / 1e6) : ""));
    this.refresh();
  }

  refresh() {
    this.labels.forEach((label, index) => (label.ariaPressed = String(index === this.thread)));
    this.menu.selectedIndex = this.thread + 1;
    this.clear.disabled = !this.range && this.thread < 0;
    this.draw();
    this.changed();
  }

  /** @param {PointerEvent} down */
  drag(down) {
    const { duration_us } = this.report;
    // A round number that is finer than a pixel.
    const grain = 10 ** Math.max(0, Math.floor(Math.log10(duration_us / this.canvas.clientWidth)));
    const at = (/** @type {PointerEvent} */ { offsetX }) =>
      grain * Math.round((Math.min(Math.max(offsetX / this.canvas.clientWidth, 0), 1) * duration_us) / grain);
    const [start, over] = [at(down), new AbortController()];
    const follow = (/** @type {PointerEvent} */ event) => {
      const isClick = Math.abs(event.clientX - down.clientX) < 3;
      this.range = isClick ? null : [Math.min(start, at(event)), Math.max(start, at(event))];
      this.draw();
    };
    const finish = () => {
      over.abort();
      this.choose(this.range, this.thread);
    };
    follow(down);
    this.canvas.setPointerCapture(down.pointerId);
    this.canvas.addEventListener("pointermove", follow, { signal: over.signal });
    this.canvas.addEventListener("lostpointercapture", finish, { signal: over.signal });
  }

  /** @param {number} count */
  bin(count) {
    const { threads, duration_us, has_waits } = this.report;
    const kinds = this.tree.names.map(({ category }) => CATEGORIES.indexOf(category));
    const size = duration_us / count;
    this.bins = threads.slice(0, MAX_THREADS).map(({ times, nodes, weights }) => {
      const sums = new Float64Array(count * CATEGORIES.length);
      times.forEach((time, index) => {
        // A wait is one sample, at its start.
        const last = Math.min(count - 1, Math.floor((time + (has_waits ? weights[index] / 1000 : 0)) / size));
        const [first, kind] = [Math.min(last, Math.floor(time / size)), kinds[this.tree.labels[nodes[index]] >> 1]];
        for (let bin = first; bin <= last; bin++) sums[bin * CATEGORIES.length + kind] += weights[index] / (last - first + 1);
      });
      return sums;
    });
  }

  draw() {
    const { duration_us, period_us, is_time } = this.report;
    const height = AXIS + ROW * (this.firstRow + this.labels.length + Number(this.hasResident));
    const { context, width } = prepare(this.canvas, height);
    const count = Math.max(1, Math.floor(Math.min(width / 3, duration_us / period_us / 8)));
    if (this.bins[0]?.length !== count * CATEGORIES.length) this.bin(count);
    context.fillStyle = color("line");
    for (let y = AXIS; y < height; y += ROW) context.fillRect(0, y, width, 1);
    drawAxis(context, [0, duration_us], width, height);
    if (this.firstRow) drawFrames(context, this.report.frames, duration_us, width, AXIS + 3, ROW - 3);
    if (this.hasResident) drawResident(context, this.report, width, height, ROW - 4);
    const [colors, edge] = [CATEGORIES.map(color), (/** @type {number} */ bin) => Math.round((bin * width) / count)];
    const stacked = (/** @type {Float64Array} */ sums, /** @type {number} */ bin) =>
      sums.subarray(bin * colors.length, (bin + 1) * colors.length);
    let full = is_time ? (1000 * duration_us) / count : 1;
    for (const sums of is_time ? [] : this.bins) {
      for (let bin = 0; bin < count; bin++) full = Math.max(full, stacked(sums, bin).reduce((a, b) => a + b));
    }
    this.bins.forEach((sums, index) => {
      const bottom = AXIS + ROW * (this.firstRow + index + 1);
      context.globalAlpha = this.thread < 0 || this.thread === index ? 1 : 0.3;
      for (let bin = 0; bin < count; bin++) {
        const parts = stacked(sums, bin);
        const scale = (ROW - 4) / Math.max(full, parts.reduce((a, b) => a + b));
        let y = bottom;
        parts.forEach((weight, kind) => {
          context.fillStyle = colors[kind];
          if (weight) context.fillRect(edge(bin), (y -= weight * scale), edge(bin + 1) - edge(bin), weight * scale);
        });
      }
    });
    context.globalAlpha = 1;
    if (!this.range) return;
    const [left, right] = this.range.map((time) => Math.min(width, (time * width) / duration_us));
    context.fillStyle = color("veil");
    context.fillRect(0, AXIS, left, height);
    context.fillRect(right, AXIS, width, height);
    context.fillStyle = color("accent");
    for (const x of [left, right]) context.fillRect(x - 1, 0, 2, height);
  }
}
