// Numbers as the text reports write them.

const grouped = new Intl.NumberFormat("en-US", { maximumFractionDigits: 2 });

/** @param {?number} value */
export const number = (value) => (value === null ? "–" : grouped.format(value >= 100 ? Math.round(value) : value));

/** @param {number} share */
export const percent = (share) => `${(100 * share).toFixed(1)}%`;

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Three digits, and the unit that suits them. @param {?number} nanoseconds */
export function time(nanoseconds) {
  if (nanoseconds === null) return "–";
  for (const [unit, size] of Object.entries({ s: 1e9, ms: 1e6, µs: 1e3 })) {
    const value = nanoseconds / size;
    if (value >= 0.9995) return `${value.toFixed(Number(value < 99.95) + Number(value < 9.995))} ${unit}`;
  }
  return `${Math.round(nanoseconds)} ns`;
}

/** The file's name and the line. @param {{file?: ?string, line?: ?number}} where */
export const place = ({ file, line }) => (file ? `${file.split("/").pop()}:${line}` : "");

/** @param {number} count */
export const bytes = (count) => (count >= 2 ** 30 ? `${(count / 2 ** 30).toFixed(1)} GiB` : `${(count / 2 ** 20).toFixed(1)} MiB`);

/** A stack on one line, innermost first. @param {string[]} stack Outermost first. */
export const chain = (stack) => stack.toReversed().join(" ‹ ");
