import type * as Api from "../index";
import { locateExecutable } from "./binaries";
import { toError, variables } from "./convert";
import { type Done, native } from "./native";
import { getBrokerLogPath } from "./paths";

export const BROKER_LOG_TAIL_BYTES: number = native.LOG_TAIL_BYTES;
export const BROKER_POLL_INITIAL_INTERVAL_MS: number = native.POLL_INITIAL_MS;
export const BROKER_POLL_MAX_INTERVAL_MS: number = native.POLL_MAX_MS;

function whenDone(start: (done: Done) => void): Promise<void> {
  return new Promise((resolve, reject) => start((error) => (error ? reject(toError(JSON.parse(error))) : resolve())));
}

export async function spawnBrokerIfNeeded(command?: string, args?: readonly string[], script?: string): Promise<void> {
  // A problem with our executable matters only if it has to run: not for a live broker or a custom command.
  const { path: executable, problem } = locateExecutable();
  try {
    await whenDone((done) => native.ensureBroker({ executable, command, args, script }, variables(), done));
  } catch (error) {
    if (problem && error instanceof Error && error.message.includes(executable)) {
      throw toError({ code: "BROKER_START", message: `Failed to spawn intercom broker: ${problem}` });
    }
    throw error;
  }
}

export function waitForBroker(timeoutMs?: number): Promise<void> {
  return whenDone((done) => native.waitForBroker(timeoutMs, variables(), done));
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
