// Units, medians and tables.
export const KiB = 1024;
export const MiB = 1024 * KiB;

/** @param {number[]} values */
export function median(values) {
  const sorted = values.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  return ((sorted[Math.floor(middle)] ?? Number.NaN) + (sorted[Math.ceil(middle)] ?? Number.NaN)) / 2;
}

/**
 * Three significant digits, or all of the whole ones.
 * @param {number | undefined} value
 */
export function rounded(value) {
  if (value === undefined) return "";
  return value.toLocaleString("en", value < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });
}

/**
 * An aligned Markdown table, with labels in its first column and numbers in the others.
 * @param {string[]} heading
 * @param {string[][]} rows
 */
export function table(heading, rows) {
  const widths = heading.map((_, column) => Math.max(...[heading, ...rows].map((row) => row[column]?.length ?? 0)));
  /** @param {string[]} row */
  const line = (row) =>
    `| ${widths.map((width, at) => (row[at] ?? "")[at === 0 ? "padEnd" : "padStart"](width)).join(" | ")} |`;
  return [heading, widths.map((width) => "-".repeat(width)), ...rows].map(line).join("\n");
}
