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

/** Three digits, and the unit that suits them. @param {number} count */
export function bytes(count) {
  const power = [0, 1, 2, 3].filter((it) => count / 1024 ** it >= 999.5).length;
  const value = count / 1024 ** power;
  return `${value.toFixed(power && Number(value < 99.95) + Number(value < 9.995))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** A stack on one line, innermost first. @param {string[]} stack Outermost first. */
export const chain = (stack) => stack.toReversed().join(" ‹ ");
