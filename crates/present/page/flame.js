// The flame graph, with its roots at the top.

import { button, color, element, keepDrawn, legend, prepare, section, soft } from "page/dom.js";
import { percent } from "page/format.js";

/**
 * @typedef {import("page/tree.js").Frame} Frame
 * @typedef {import("page/tree.js").Amount} Amount
 * @typedef {{frame: Frame, x: number, width: number, row: number}} Box
 * @typedef {object} Style
 * @property {(frame: Frame) => [string, number]} paint A colour from the style sheet, and how much of it to use.
 * @property {(amount: Amount) => string} describe
 * @property {Record<string, string>} legend
 */

const ROW = 20;
/** Zooming in shows what lies deeper. A canvas has a largest size. */
const MAX_ROWS = 300;
/** Narrower boxes do not make the graph taller. */
const NARROW = 6;
const ANCESTORS_SHOWN = 4;

/** Colours by whose code a frame is. @param {import("page/tree.js").Tree} tree @param {Style["describe"]} describe @returns {Style} */
export function byCategory(tree, describe) {
  const languages = Object.entries({ Python: "python", Java: "java" }).filter(([, kind]) => tree.names.some(({ category }) => category === kind));
  return {
    // Neighbours differ a little, so that the eye can tell them apart.
    paint: ({ name, inlined }) => [tree.names[name].category, inlined ? 0.55 : 1 - ((name * 7) % 5) * 0.05],
    describe,
    legend: { Program: "own", ...Object.fromEntries(languages), Libraries: "library", Kernel: "kernel", Unknown: "unknown" },
  };
}

export class Flame {
  /** @type {Box[]} */
  boxes = [];
  /** For each name, whether the search finds it. @type {?boolean[]} */
  matches = null;
  isInverted = false;
  canvas = element("canvas", { tabindex: "0", role: "application", "aria-label": "Flame graph. Arrow keys move, Enter zooms, Escape zooms out." });
  tip = element("div", { class: "tip", hidden: "" });
  zoomed = element("span", { "aria-live": "polite" });
  matched = element("span", { "aria-live": "polite" });
  search = element("input", { type: "search", placeholder: "Search functions  ( / )", "aria-label": "Search functions" });
  invert = button("Invert", () => this.flip(), { "aria-pressed": "false", title: "Start from the sampled functions (i)" });
  reset = button("Reset zoom", () => this.zoom(this.root));

  /** @param {import("page/tree.js").Tree} tree @param {Style} style @param {import("page/dom.js").Child[]} controls
   * @param {string} [title] For any but the page's main graph, which has the shortcuts. */
  constructor(tree, style, controls, title) {
    this.tree = tree;
    this.style = style;
    this.root = this.focus = this.cursor = tree.downwards();
    const key = legend(style.legend);
    key.classList.add("push");
    const status = element("div", { class: "bar" }, this.zoomed, this.matched, key);
    const graph = element("div", { class: "flame" }, this.canvas);
    this.node = section(title ?? "Flame graph", [...controls, this.search, this.invert, this.reset], graph, status, this.tip);
    keepDrawn(this.canvas, () => this.draw());
    this.search.addEventListener("input", () => this.find());
    this.canvas.addEventListener("pointermove", (event) => this.point(this.boxAt(event)?.frame, event.clientX, event.clientY));
    this.canvas.addEventListener("pointerleave", () => this.point());
    this.canvas.addEventListener("blur", () => this.point());
    this.canvas.addEventListener("click", (event) => this.zoom(this.boxAt(event)?.frame ?? this.focus));
    this.canvas.addEventListener("keydown", (event) => this.step(event));
    if (title) {
      this.search.placeholder = "Search functions";
    } else {
      [this.zoomed.id, this.matched.id] = ["zoomed", "matched"];
      addEventListener("keydown", (event) => this.shortcut(event));
    }
  }

  /** Shows the tree's new selection, and stays zoomed in as far as that path still exists. */
  update() {
    const path = ancestry(this.focus).slice(1);
    let focus = (this.root = this.isInverted ? this.tree.upwards() : this.tree.downwards());
    for (const { name, inlined } of path) {
      const same = focus.children().find((child) => child.name === name && child.inlined === inlined);
      if (!same) break;
      focus = same;
    }
    this.focus = this.cursor = focus;
    this.find();
  }

  flip() {
    [this.isInverted, this.focus] = [!this.isInverted, this.root];
    this.invert.ariaPressed = String(this.isInverted);
    this.update();
  }

  find() {
    const text = this.search.value.toLowerCase();
    this.matches = text ? this.tree.names.map(({ name }) => name.toLowerCase().includes(text)) : null;
    this.matched.textContent = this.matches ? `· Matches: ${this.summary(this.tree.matching(this.matches))}` : "";
    this.draw();
  }

  /** @param {Frame} frame */
  zoom(frame) {
    this.focus = this.cursor = frame;
    this.point();
    this.draw();
  }

  /** @param {Frame} frame */
  nameOf(frame) {
    return this.tree.names[frame.name]?.name ?? "All";
  }

  /** @param {Amount} amount */
  summary(amount) {
    return `${percent(amount.weight / (this.tree.whole.weight || 1))}, ${this.style.describe(amount)}`;
  }

  /** @param {number} width */
  layOut(width) {
    const path = ancestry(this.focus);
    const above = path.filter((_, depth) => depth === 0 || depth >= path.length - ANCESTORS_SHOWN);
    this.boxes = above.map((frame, row) => ({ frame, x: 0, width, row }));
    for (let index = above.length - 1; index < this.boxes.length; index++) {
      const { frame, row } = this.boxes[index];
      let { x } = this.boxes[index];
      for (const child of row + 1 < MAX_ROWS ? frame.children() : []) {
        const part = (width * child.total.weight) / this.focus.total.weight;
        if (!(part >= 1)) break;
        this.boxes.push({ frame: child, x, width: part, row: row + 1 });
        x += part;
      }
    }
    return above.length - 1;
  }

  draw() {
    const focusRow = this.layOut(this.canvas.clientWidth);
    const deepest = this.boxes.findLast(({ width, frame }) => width >= NARROW || frame === this.cursor)?.row ?? 0;
    const { context } = prepare(this.canvas, ROW * Math.min(deepest + 3, this.boxes[this.boxes.length - 1].row + 1));
    const colors = new Map(["same", "frame-text", "text", ...Object.values(this.style.legend)].map((name) => [name, color(name)]));
    const use = (/** @type {string} */ name, alpha = 1) => {
      context.strokeStyle = context.fillStyle = colors.get(name) ?? "";
      context.globalAlpha = alpha;
    };
    for (const { frame, x, width, row } of this.boxes) {
      const isFaded = this.matches ? !this.matches[frame.name] : row < focusRow;
      const [paint, strength] = frame.parent ? this.style.paint(frame) : ["same", 1];
      context.beginPath();
      context.roundRect(x, row * ROW, Math.max(width - 1, 0.7), ROW - 1, Math.min(2.5, width / 4));
      use("same", isFaded ? 0.2 : 1);
      context.fill();
      use(paint, isFaded ? 0.2 * strength : strength);
      context.fill();
      use(isFaded ? "text" : "frame-text", isFaded ? 0.65 : 1);
      if (width > 22) context.fillText(fit(context, this.tree.names[frame.name]?.short ?? this.nameOf(frame), width - 9), x + 4, row * ROW + ROW / 2);
      if (frame === this.cursor && this.canvas.matches(":focus-visible")) {
        use("text");
        context.lineWidth = 2;
        context.stroke();
      }
    }
    this.reset.disabled = this.focus === this.root;
    this.zoomed.replaceChildren(element("b", {}, this.nameOf(this.cursor).slice(0, 200)), `: ${this.summary(this.cursor.total)}`);
  }

  /** @param {MouseEvent} event */
  boxAt({ offsetX, offsetY }) {
    return this.boxes.find(({ x, width, row }) => row === Math.floor(offsetY / ROW) && offsetX >= x && offsetX < x + width);
  }

  /** Describes `frame` beside a point of the window, or without one stops. @param {Frame} [frame] */
  point(frame, x = 0, y = 0) {
    this.tip.hidden = !frame;
    if (!frame) return;
    const module = [frame.inlined ? "inlined in" : "", this.tree.names[frame.name]?.module].join(" ");
    const lines = [element("b", {}, this.nameOf(frame).slice(0, 1000)), soft(module), this.summary(frame.total)];
    this.tip.replaceChildren(...lines.map((line) => element("p", {}, line)));
    this.tip.style.left = "0";
    this.tip.style.left = `${Math.max(0, Math.min(x + 14, document.documentElement.clientWidth - this.tip.offsetWidth - 8))}px`;
    this.tip.style.top = `${y + this.tip.offsetHeight + 24 > innerHeight ? y - this.tip.offsetHeight - 8 : y + 18}px`;
  }

  /** @param {KeyboardEvent} event */
  step(event) {
    const index = this.boxes.findIndex(({ frame }) => frame === this.cursor);
    const row = this.boxes[index]?.row ?? 0;
    /** @type {Record<string, Box | undefined>} */
    const moves = {
      ArrowLeft: this.boxes.slice(0, index).findLast((box) => box.row === row),
      ArrowRight: this.boxes.slice(index + 1).find((box) => box.row === row),
      ArrowUp: this.boxes.find(({ frame }) => frame === this.cursor.parent) ?? this.boxes[0],
      ArrowDown: this.boxes.find(({ frame }) => frame.parent === this.cursor) ?? (row === 0 ? this.boxes[1] : undefined),
    };
    if (event.key === "Enter" || event.key === "Escape") {
      this.zoom(event.key === "Enter" ? this.cursor : this.root);
    } else if (event.key in moves) {
      event.preventDefault();
      const { frame, row: to } = moves[event.key] ?? this.boxes[Math.max(index, 0)];
      this.cursor = frame;
      this.draw();
      const frameOfView = /** @type {HTMLElement} */ (this.canvas.parentElement);
      frameOfView.scrollTop = Math.min(to * ROW, Math.max(frameOfView.scrollTop, (to + 1) * ROW - frameOfView.clientHeight));
    }
  }

  /** @param {KeyboardEvent} event */
  shortcut(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || document.activeElement?.matches("input, select")) return;
    if (event.key === "i") this.flip();
    if (event.key === "/") {
      event.preventDefault();
      this.search.focus();
    }
  }
}

/** From the root to `frame`. @param {Frame} frame */
function ancestry(frame) {
  const path = [frame];
  for (let above = frame.parent; above; above = above.parent) path.push(above);
  return path.reverse();
}

/** `text` without its middle if need be, since both ends of a name say more. @param {CanvasRenderingContext2D} context @param {string} text @param {number} width */
function fit(context, text, width) {
  let shown = text;
  for (let kept = Math.min(text.length, Math.ceil(width / 3)); kept > 0; ) {
    shown = kept === text.length ? text : `${text.slice(0, Math.ceil(kept / 2))}…${text.slice(text.length - Math.floor(kept / 2))}`;
    const needed = context.measureText(shown).width;
    if (needed <= width) break;
    kept = Math.min(kept - 1, Math.floor((kept * width) / needed));
  }
  return shown;
}
