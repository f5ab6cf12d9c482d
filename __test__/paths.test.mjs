import {
  getBrokerLogPath,
  getBrokerPidPath,
  getBrokerSocketPath,
  getBrokerSpawnLockPath,
  getIntercomDirPath,
} from "intercom-native";
import { expect, test, vi } from "vitest";

const NO_SETTINGS = { ATOMIC_CODING_AGENT_DIR: undefined, PI_CODING_AGENT_DIR: undefined, USERPROFILE: undefined };

function setEnv(variables) {
  for (const [name, value] of Object.entries({ ...NO_SETTINGS, HOME: "/home/me", ...variables })) {
    vi.stubEnv(name, value);
  }
}

test.for([
  [{}, "/home/me/.atomic/agent"],
  [{ HOME: "", USERPROFILE: "/profile" }, "/profile/.atomic/agent"],
  [{ USERPROFILE: "/profile" }, "/home/me/.atomic/agent"],
  [{ ATOMIC_CODING_AGENT_DIR: "/atomic", PI_CODING_AGENT_DIR: "/pi" }, "/atomic"],
  [{ ATOMIC_CODING_AGENT_DIR: "", PI_CODING_AGENT_DIR: "/pi" }, "/pi"],
  [{ ATOMIC_CODING_AGENT_DIR: "~" }, "/home/me"],
  [{ PI_CODING_AGENT_DIR: "~/pi" }, "/home/me/pi"],
  [{ ATOMIC_CODING_AGENT_DIR: "~other/agent" }, "~other/agent"],
  [{ ATOMIC_CODING_AGENT_DIR: "/a//b/../c/" }, "/a/c"],
])("with %j the agent directory is %s", ([variables, agentDir]) => {
  setEnv(variables);
  expect(getIntercomDirPath()).toBe(`${agentDir}/intercom`);
});

test.for([
  ["broker.pid", getBrokerPidPath],
  ["broker.spawn.lock", getBrokerSpawnLockPath],
  ["broker.log", getBrokerLogPath],
])("%s lies in the given or the current agent directory", ([file, getPath]) => {
  setEnv({ ATOMIC_CODING_AGENT_DIR: "/current" });
  expect(getPath()).toBe(`/current/intercom/${file}`);
  expect(getPath("/given")).toBe(`/given/intercom/${file}`);
});

test.for([
  [undefined, undefined, "/current/intercom/broker.sock"],
  ["darwin", "/given", "/given/intercom/broker.sock"],
  ["win32", undefined, String.raw`\\.\pipe\pi-intercom-current`],
  ["win32", "C:\\Users\\Zoë B\\.atomic\\agent\\", String.raw`\\.\pipe\pi-intercom-c-users-zo-b-atomic-agent`],
  ["win32", "/_/", String.raw`\\.\pipe\pi-intercom-default`],
])("the socket on %s for %s is %s", ([platform, agentDir, path]) => {
  setEnv({ ATOMIC_CODING_AGENT_DIR: "/current" });
  expect(getBrokerSocketPath(platform, agentDir)).toBe(path);
});
