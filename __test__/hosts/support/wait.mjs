import { setTimeout as sleep } from "node:timers/promises";

export const PATIENCE_MS = 60_000;

/** Polls until `check` gives something truthy, and returns that. `explain` words the failure. */
export async function until(check, explain, { timeout = PATIENCE_MS, interval = 100 } = {}) {
  const deadline = performance.now() + timeout;
  for (;;) {
    const result = await check();
    if (result) return result;
    if (performance.now() > deadline) throw new Error(await explain());
    await sleep(interval);
  }
}
