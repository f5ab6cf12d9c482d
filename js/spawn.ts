import type * as Api from "../index";
import { variables } from "./convert";
import { awaitBroker, ensureBroker } from "./launch";
import { native } from "./native";
import { getBrokerLogPath } from "./paths";

export const BROKER_LOG_TAIL_BYTES: number = native.LOG_TAIL_BYTES;
export const BROKER_POLL_INITIAL_INTERVAL_MS: number = native.POLL_INITIAL_MS;
export const BROKER_POLL_MAX_INTERVAL_MS: number = native.POLL_MAX_MS;

export async function spawnBrokerIfNeeded(command?: string, args?: readonly string[], script?: string): Promise<void> {
  await ensureBroker(variables(), { command, args, script });
}

export function waitForBroker(timeoutMs?: number): Promise<void> {
  return awaitBroker(variables(), timeoutMs);
}

export function readBrokerLogTail(logPath = getBrokerLogPath(), maxBytes = BROKER_LOG_TAIL_BYTES): string {
  return native.logTail(logPath, maxBytes);
}

export function describeBrokerLog(logPath = getBrokerLogPath()): string {
  return native.describeLog(logPath);
}

export const getBrokerSpawnOptions: typeof Api.getBrokerSpawnOptions = (cwd = process.cwd(), stderr = "ignore") => ({
  detached: true,
  stdio: ["ignore", "ignore", stderr],
  cwd,
  env: { ...process.env, ...native.childVariables() },
  windowsHide: true,
});
