import { variables } from "./convert";
import { native } from "./native";

export function getIntercomDirPath(agentDir?: string): string {
  return native.paths(variables(), agentDir).dir;
}

export function getBrokerPidPath(agentDir?: string): string {
  return native.paths(variables(), agentDir).pid;
}

export function getBrokerSpawnLockPath(agentDir?: string): string {
  return native.paths(variables(), agentDir).spawnLock;
}

export function getBrokerLogPath(agentDir?: string): string {
  return native.paths(variables(), agentDir).log;
}

export function getBrokerSocketPath(platform: NodeJS.Platform = process.platform, agentDir?: string): string {
  return native.paths(variables(), agentDir)[platform === "win32" ? "pipe" : "socket"];
}
