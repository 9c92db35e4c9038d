// A table that can be sorted by any column, and whose rows can unfold.

import { button, element } from "page/dom.js";

/**
 * @template Row
 * @typedef {{title: string, value: (row: Row) => number | string | null, show?: (row: Row) => import("page/dom.js").Child,
 *   kind?: "number" | "wide" | "clipped" | "prose"}} Column
 */

const FIRST_ROWS = 15;
const MORE_ROWS = 200;

/**
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows In their first order.
 * @param {(row: Row) => ?(() => Node)} detail What unfolds from the wide column, if anything.
 * @param {number} shown How many rows it starts with.
 */
export function table(columns, rows, detail = () => null, shown = FIRST_ROWS) {
  let order = { index: -1, sign: 1 };
  const body = element("tbody");
  const more = button("", () => {
    shown += MORE_ROWS;
    fill();
  });
  const heads = columns.map(({ title, kind }, index) => {
    const sort = () => {
      order = { index, sign: order.index === index ? -order.sign : kind === "number" ? -1 : 1 };
      heads.forEach((head) => head.removeAttribute("aria-sort"));
      heads[index].setAttribute("aria-sort", order.sign > 0 ? "ascending" : "descending");
      fill();
    };
    return element("th", { scope: "col", class: kind ?? "" }, title && button(title, sort));
  });

  /** @param {Row} row */
  function line(row) {
    const [made, unfold] = [element("tr"), detail(row)];
    for (const { value, show, kind } of columns) {
      const content = show ? show(row) : String(value(row) ?? "–");
      const title = kind === "wide" || kind === "clipped" ? String(value(row) ?? "") : "";
      made.append(element("td", { class: kind ?? "", title }, kind === "wide" && unfold ? toggle(content, made, unfold) : content));
    }
    return made;
  }

  /** @param {import("page/dom.js").Child} label @param {HTMLElement} row @param {() => Node} unfold */
  function toggle(label, row, unfold) {
    const flip = () => {
      const opens = made.ariaExpanded === "false";
      made.ariaExpanded = String(opens);
      if (opens) row.after(element("tr", { class: "detail" }, element("td", { colspan: String(columns.length) }, unfold())));
      else row.nextElementSibling?.remove();
    };
    const made = button(label, flip, { "aria-expanded": "false" });
    return made;
  }

  function fill() {
    const key = (/** @type {Row} */ row) => columns[order.index].value(row) ?? -Infinity;
    const sorted = order.index < 0 ? rows : rows.toSorted((a, b) => order.sign * (Number(key(a) > key(b)) - Number(key(a) < key(b))));
    body.replaceChildren(...sorted.slice(0, shown).map(line));
    more.hidden = rows.length <= shown;
    more.textContent = `Show more (${(rows.length - shown).toLocaleString("en-US")})`;
  }

  fill();
  return {
    node: element("div", { class: "table" }, element("table", {}, element("thead", {}, element("tr", {}, ...heads)), body), more),
    /** @param {Row[]} others */
    replace(others) {
      rows = others;
      fill();
    },
  };
}

/**
 * A column of numbers.
 * @template Row
 * @param {string} title @param {(row: Row) => ?number} value @param {(value: number) => import("page/dom.js").Child} write
 * @returns {Column<Row>}
 */
export function numbers(title, value, write) {
  const show = (/** @type {Row} */ row) => {
    const known = value(row);
    return known === null ? "–" : write(known);
  };
  return { title, value, show, kind: "number" };
}
