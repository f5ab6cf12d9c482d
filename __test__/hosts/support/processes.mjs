import { execFileSync } from "node:child_process";
import { until } from "./wait.mjs";

/** Every process that runs, zombies left out. */
function processTable() {
  const lines = execFileSync("ps", ["-A", "-ww", "-o", "pid=,ppid=,stat=,args="], { encoding: "utf8" }).split("\n");
  return lines
    .map((line) => line.match(/^\s*(\d+)\s+(\d+)\s+[^Z\s]\S*\s+(.*)/))
    .filter(Boolean)
    .map(([, pid, parent, command]) => ({ pid: Number(pid), parent: Number(parent), command }));
}

/** `roots` and all below them, as `{pid, parent, command}`, parents first. */
export function family(roots) {
  const table = processTable();
  const found = new Set(table.filter(({ pid }) => roots.includes(pid)));
  for (const { pid } of found) for (const child of table) if (child.parent === pid) found.add(child);
  return [...found];
}

/** Those of `processes` that still run. The command guards against a pid that was given out again. */
export function survivors(processes) {
  return processTable().filter((now) =>
    processes.some(({ pid, command }) => pid === now.pid && command === now.command),
  );
}

export async function killAll(processes) {
  for (const { pid } of survivors(processes)) {
    try {
      process.kill(pid, "SIGKILL");
    } catch (error) {
      if (error.code !== "ESRCH") throw error;
    }
  }
  await until(
    () => survivors(processes).length === 0,
    () => `Still running: ${JSON.stringify(survivors(processes))}`,
  );
}
