// The page of two recordings. One side gives the widths, and the change in each share the colours.

import { button, element, meter, section, soft } from "page/dom.js";
import { findings } from "page/findings.js";
import { Flame } from "page/flame.js";
import { counted, percent, time } from "page/format.js";
import { numbers, table } from "page/table.js";
import { Tree } from "page/tree.js";

/** A change of so much of all samples gets the full colour. */
const FULL_CHANGE = 0.1;

const points = (/** @type {number} */ growth) => `${growth < 0 ? "−" : "+"}${Math.abs(100 * growth).toFixed(1)}`;

/** @param {import("page/data.js").Change[]} changes */
function changeTable(changes) {
  const growth = (/** @type {import("page/data.js").Change} */ it) => it.after - it.before;
  const most = changes.reduce((largest, it) => Math.max(largest, Math.abs(growth(it))), FULL_CHANGE);
  const bar = (/** @type {import("page/data.js").Change} */ it) =>
    element(
      it.significant ? "b" : "span",
      { class: "metered" },
      meter([[Math.abs(growth(it)) / most, !it.significant ? "unknown" : growth(it) > 0 ? "more" : "less"]]),
      points(growth(it)),
    );
  /** @type {import("page/table.js").Column<import("page/data.js").Change>[]} */
  const columns = [
    { title: "Change", kind: "number", value: growth, show: bar },
    numbers("Before", (it) => it.before, percent),
    numbers("After", (it) => it.after, percent),
    numbers("CPU before", (it) => it.before_cpu_ns, time),
    numbers("CPU after", (it) => it.after_cpu_ns, time),
    { title: "Function", kind: "wide", value: (it) => it.name },
    { title: "Module", value: (it) => it.module, show: (it) => soft(it.module) },
  ];
  return table(columns, changes);
}

/** @param {import("page/data.js").Comparison} comparison */
export function comparisonPage({ paths, sides, diff }) {
  const tree = new Tree(paths);
  let shown = 1;
  const shares = (/** @type {import("page/tree.js").Amount} */ { weight, other }) => {
    const both = [other / tree.whole.other, weight / tree.whole.weight];
    return shown ? both : both.reverse();
  };
  /** @type {import("page/flame.js").Style} */
  const style = {
    paint({ total }) {
      const [before, after] = shares(total);
      return [after > before ? "more" : "less", Math.min(1, Math.abs(after - before) / FULL_CHANGE)];
    },
    describe(amount) {
      const [before, after] = shares(amount);
      return `${counted(amount.samples, "sample")}; ${percent(before)} before, ${percent(after)} after (${points(after - before)})`;
    },
    legend: { "Share grew": "more", "Share shrank": "less" },
  };
  const switches = ["Before", "After"].map((name, side) => button(name, () => show(side), { title: `Widths from ${sides[side].title}` }));
  const [flame, list] = [new Flame(tree, style, switches), changeTable(diff.functions)];
  flame.search.addEventListener("input", () => list.replace(diff.functions.filter(({ name }) => name.toLowerCase().includes(flame.search.value.toLowerCase()))));

  /** @param {number} side */
  function show(side) {
    shown = side;
    switches.forEach((it, index) => (it.ariaPressed = String(index === side)));
    tree.select((own) => {
      own.samples.set(sides[side].samples);
      own.weights.set(sides[side].weights);
      own.others.set(sides[1 - side].weights);
    });
    flame.update();
  }

  const subtitle = sides.map(({ title, counts, cpu_ns }, side) =>
    element("p", {}, element("b", {}, side ? "After: " : "Before: ", cpu_ns !== null && `${time(cpu_ns)} on a CPU. `), soft(`${title}; ${counts}`)),
  );
  const changes = section("Functions", [soft("Points of each function's own share. Bold changes are more than sampling noise.")], list.node);
  return { subtitle, sections: [diff.findings.length ? findings(diff.findings) : null, flame.node, changes], start: () => show(1) };
}
