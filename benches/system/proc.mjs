// What Linux says about a process.
import { readdirSync, readFileSync } from "node:fs";

/** @param {number} pid */
export const descriptors = (pid) => readdirSync(`/proc/${pid}/fd`).length;

/** @param {number} pid */
export const threads = (pid) => readdirSync(`/proc/${pid}/task`).length;

/** @param {number} pid */
export function residentMiB(pid) {
  return Number(readFileSync(`/proc/${pid}/status`, "utf8").match(/^VmRSS:\s+(\d+)/m)?.[1]) / 1024;
}

/** @param {number} pid @param {string} thread */
function nanosOnCpu(pid, thread) {
  try {
    return Number.parseInt(readFileSync(`/proc/${pid}/task/${thread}/schedstat`, "utf8"), 10);
  } catch {
    return 0; // The thread has just ended.
  }
}

/**
 * Returns a function that gives the microseconds of CPU used since this call, by the threads that are still there.
 * @param {number} pid
 */
export function cpuMeter(pid) {
  const read = () => new Map(readdirSync(`/proc/${pid}/task`).map((thread) => [thread, nanosOnCpu(pid, thread)]));
  const before = read();
  return () => [...read()].reduce((sum, [thread, now]) => sum + Math.max(0, now - (before.get(thread) ?? 0)), 0) / 1000;
}
