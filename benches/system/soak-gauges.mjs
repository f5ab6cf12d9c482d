// What a soak watches, and what counts as flat.
import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { MiB, median, rounded } from "./numbers.mjs";
import { descriptors, residentMiB, threads } from "./proc.mjs";

/** @typedef {Record<string, number>} Sample */

const HISTORY = "History MiB";
const WAL = "WAL MiB";
/**
 * These fill and are cut back by design, so they are held to a limit. SQLite starts its write-ahead log anew after the
 * commit that takes it past 4 MiB, and one commit can have the 32 MiB that a stalled reader leaves unread.
 * @type {Record<string, number>}
 */
const LIMITS = { [HISTORY]: 16, [WAL]: 40 };
/** Sizes may grow by this share. Counts may not grow. */
const TOLERANCE = 0.05;

/**
 * @param {number} brokerPid
 * @param {string} dir The intercom directory.
 * @returns {Sample}
 */
export function takeSample(brokerPid, dir) {
  const files = readdirSync(dir);
  const history = files.filter((name) => name.startsWith("history"));
  const wal = files.filter((name) => name.endsWith("-wal"));
  /** @param {string[]} names */
  const size = (names) =>
    names.reduce((sum, name) => sum + (statSync(join(dir, name), { throwIfNoEntry: false })?.size ?? 0), 0) / MiB;
  return {
    "Broker MiB": residentMiB(brokerPid),
    "Broker fds": descriptors(brokerPid),
    "Broker threads": threads(brokerPid),
    Files: files.length,
    [HISTORY]: size(history),
    [WAL]: size(wal),
    "Other files MiB": size(files.filter((name) => ![...history, ...wal].includes(name))),
    "Host MiB": residentMiB(process.pid),
    "Heap MiB": process.memoryUsage().heapUsed / MiB,
    "Host fds": descriptors(process.pid),
    "Host threads": threads(process.pid),
  };
}

/**
 * The mirror is the one child of a broker that runs beside another.
 * @param {number} brokerPid
 * @returns {Sample}
 */
export function sampleMirror(brokerPid) {
  const pid = Number(readFileSync(`/proc/${brokerPid}/task/${brokerPid}/children`, "utf8"));
  return {
    "Mirror MiB": residentMiB(pid),
    "Mirror fds": descriptors(pid),
    "Its broker MiB": residentMiB(brokerPid),
  };
}

/**
 * Names each gauge whose median is higher in the last third than in the middle one, or that passed its limit.
 * @param {Sample[]} samples
 */
export function growth(samples) {
  const third = Math.floor(samples.length / 3);
  return Object.keys(samples[0] ?? {}).flatMap((gauge) => {
    const values = samples.map((sample) => sample[gauge] ?? Number.NaN);
    const limit = LIMITS[gauge];
    if (limit !== undefined) {
      const peak = Math.max(...values);
      return peak <= limit ? [] : [`${gauge} reached ${rounded(peak)}`];
    }
    const [middle, last] = [median(values.slice(-2 * third, -third)), median(values.slice(-third))];
    const allowed = gauge.endsWith("MiB") ? middle * (1 + TOLERANCE) : middle;
    return last <= allowed ? [] : [`${gauge} grew from ${rounded(middle)} to ${rounded(last)}`];
  });
}
