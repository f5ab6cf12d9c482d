// What the trials of clients share. Their broker is the one that a client starts in the trial's directory.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { cpuMeter } from "./proc.mjs";

/** @param {import("intercom-native").SendResult} result */
export function mustBeDelivered({ delivered, reason }) {
  if (!delivered) throw new Error(reason);
}

export function brokerCpuMeter() {
  const pidFile = join(process.env.ATOMIC_CODING_AGENT_DIR ?? "", "intercom", "broker.pid");
  return cpuMeter(Number(readFileSync(pidFile, "utf8")));
}
