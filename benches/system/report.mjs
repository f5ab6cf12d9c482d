// Collects the figures of all trials, and shows their medians.
import { median, rounded, table } from "./numbers.mjs";
import { OTHER, OURS, QUOTIENTS } from "./plan.mjs";

const RATIO = "Times better";

/** @param {string} figure @param {Record<string, number[]>} samples */
function summarize(figure, samples) {
  const medians = Object.fromEntries(Object.entries(samples).map(([column, values]) => [column, median(values)]));
  for (const [column, columns] of Object.entries(QUOTIENTS)) {
    const [dividend, divisor] = columns.map((name) => medians[name]);
    if (dividend !== undefined && divisor !== undefined) medians[column] = dividend / divisor;
  }
  const { [OURS]: ours, [OTHER]: other } = medians;
  if (ours === undefined || other === undefined) return medians;
  const ratio = figure.includes("per second") ? ours / other : other / ours;
  return { [OURS]: ours, [OTHER]: other, [RATIO]: ratio, ...medians };
}

export class Report {
  /** By section, figure and column. @type {Record<string, Record<string, Record<string, number[]>>>} */
  #samples = {};
  /** @type {string[]} */
  failures = [];

  /** @param {string} section @param {string} column @param {Record<string, number>} figures */
  add(section, column, figures) {
    this.#samples[section] ??= {};
    const rows = this.#samples[section];
    for (const [figure, value] of Object.entries(figures)) {
      rows[figure] = { ...rows[figure], [column]: [...(rows[figure]?.[column] ?? []), value] };
    }
  }

  toJSON() {
    const figures = Object.entries(this.#samples).flatMap(([section, rows]) =>
      Object.entries(rows).map(([figure, samples]) => ({
        section,
        figure,
        medians: summarize(figure, samples),
        samples,
      })),
    );
    return { figures, failures: this.failures };
  }

  toString() {
    const { figures } = this.toJSON();
    const tables = Object.keys(this.#samples).map((section) => {
      const rows = figures.filter((row) => row.section === section);
      const columns = [...new Set(rows.flatMap(({ medians }) => Object.keys(medians)))];
      const cells = rows.map(({ figure, medians }) => [figure, ...columns.map((column) => rounded(medians[column]))]);
      return table([section, ...columns], cells);
    });
    return [...tables, ...this.failures].join("\n\n");
  }
}
