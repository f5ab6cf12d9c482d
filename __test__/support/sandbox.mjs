import { spawn, spawnSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { IntercomClient } from "intercom-native";
import { test as base, expect } from "vitest";
import { eventually } from "./assertions.mjs";
import { recording } from "./recording.mjs";
import { registration } from "./records.mjs";

export const projectPath = (path) => fileURLToPath(new URL(`../../${path}`, import.meta.url));
export const fixturePath = (name) => projectPath(`__test__/fixtures/${name}`);

export const IS_WINDOWS = process.platform === "win32";
export const EXECUTABLE = projectPath(`target/release/intercom${IS_WINDOWS ? ".exe" : ""}`);
export const RUNTIMES = {
  Node: process.execPath,
  Bun: projectPath(IS_WINDOWS ? "node_modules/bun/bin/bun.exe" : "node_modules/.bin/bun"),
};

// The suite may itself be run by an agent, whose settings must not leak into it.
const AGENT_SETTINGS = /^((ATOMIC|PI|CLAUDE|CODEX|GEMINI)_|INTERCOM_(NAME|DIR)$|XDG_CONFIG_HOME$)/;
for (const name of Object.keys(process.env)) if (AGENT_SETTINGS.test(name)) delete process.env[name];

function ps(field, pid) {
  const { error, stdout } = spawnSync("ps", ["-ww", "-o", `${field}=`, "-p", String(pid)], { encoding: "utf8" });
  if (error) throw error;
  return stdout.trim();
}

/** The state letters that `ps` gives a process: empty once it is gone, `Z` first for a zombie. */
export const processState = (pid) => ps("stat", pid);
export const commandOf = (pid) => ps("args", pid);

export function isRunning(pid) {
  if (!IS_WINDOWS) return /^[^Z]/.test(processState(pid));
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}

/** The pid of a process that has ended. */
export function deadPid() {
  return spawnSync(process.execPath, ["--version"]).pid;
}

function stop(child) {
  return child.kill("SIGKILL") && new Promise((resolve) => child.on("exit", resolve));
}

const RecordingClient = recording(IntercomClient);

/** A temporary home and agent directory, and the owner of all that a test starts in it. */
class Sandbox {
  #cleanups = [];
  #brokers = new Set();

  constructor(agentDirName = "agent") {
    this.home = realpathSync.native(mkdtempSync(join(tmpdir(), "intercom-")));
    this.agentDir = join(this.home, agentDirName);
    this.intercomDir = join(this.agentDir, "intercom");
    this.socketPath = join(this.intercomDir, "broker.sock");
    this.pidPath = join(this.intercomDir, "broker.pid");
    this.lockPath = join(this.intercomDir, "broker.spawn.lock");
    this.logPath = join(this.intercomDir, "broker.log");
    this.mailPath = join(this.intercomDir, "mail.db");
    this.env = { HOME: this.home, ATOMIC_CODING_AGENT_DIR: this.agentDir };
    // No notification reaches the desktop of whoever runs the tests.
    this.env.DBUS_SESSION_BUS_ADDRESS = `unix:path=${join(this.home, "bus")}`;
    if (IS_WINDOWS) this.env.USERPROFILE = this.home;
  }

  /** Points this process here. Concurrent tests must do so in the same tick as the call that depends on it. */
  enter() {
    Object.assign(process.env, this.env);
  }

  defer(cleanup) {
    this.#cleanups.push(cleanup);
  }

  /** A second sandbox that ends with this one. */
  another(agentDirName) {
    const other = new Sandbox(agentDirName);
    this.defer(() => other.close());
    return other;
  }

  /** Writes a file in the intercom directory. */
  write(name, text) {
    mkdirSync(this.intercomDir, { recursive: true });
    writeFileSync(join(this.intercomDir, name), text);
  }

  /** Starts a process. `exited` resolves once it has ended and its output is complete. */
  start(command, args, options) {
    const child = spawn(command, args, { cwd: this.home, env: { ...process.env, ...this.env }, ...options });
    const output = { stdout: "", stderr: "" };
    for (const name of Object.keys(output)) {
      child[name]?.setEncoding("utf8").on("data", (text) => {
        output[name] += text;
      });
    }
    child.exited = new Promise((resolve, reject) => {
      child.on("error", reject).on("close", (code, signal) => resolve({ code, signal, ...output }));
    });
    this.defer(() => this.#brokers.has(child) || stop(child));
    return child;
  }

  /** Runs a fixture, which must end cleanly and quietly, and returns the JSON that it printed. */
  async runFixture(name, { runtime = "Node", args = [] } = {}) {
    const { stdout, ...end } = await this.start(RUNTIMES[runtime], [fixturePath(name), ...args]).exited;
    expect(end).toEqual({ code: 0, signal: null, stderr: "" });
    return JSON.parse(stdout);
  }

  /** Starts the executable and waits until it listens. */
  async startBroker(args = ["broker", "--keep-alive"], command = EXECUTABLE) {
    const broker = this.start(command, args);
    this.#brokers.add(broker);
    await eventually(async () => expect(await this.brokerPid()).toBe(broker.pid));
    return broker;
  }

  brokerPid() {
    return eventually(() => {
      const text = readFileSync(this.pidPath, "utf8");
      expect(text).toMatch(/^[1-9]\d*\n?$/);
      return Number(text);
    });
  }

  /** Ends the running broker and waits until a client has started the next. */
  async replaceBroker(signal = "SIGKILL") {
    const pid = await this.brokerPid();
    process.kill(pid, signal);
    await eventually(async () => expect(await this.brokerPid()).not.toBe(pid));
  }

  client() {
    const client = new RecordingClient();
    this.defer(() => client.disconnect());
    return client;
  }

  /** Connects a new client. Options other than those named here are fields of its session. */
  async connect(name, { supervisor, ownerToken, source, ...fields } = {}) {
    const client = this.client();
    this.enter();
    await client.connect(registration(name, fields), supervisor, ownerToken, source);
    return client;
  }

  /** Brokers go last: a client that outlived its broker would start another. */
  async close() {
    for (const cleanup of this.#cleanups.splice(0).reverse()) await cleanup();
    for (const broker of this.#brokers) await stop(broker);
    // A broker that a client was starting as it left can come up in between.
    await eventually(async () => {
      await this.#stopDetachedBroker();
      rmSync(this.home, { recursive: true, force: true, maxRetries: 5 });
    });
  }

  /** A broker from `spawnBrokerIfNeeded` is known only by its pid file. One that was killed leaves that behind. */
  async #stopDetachedBroker() {
    const path = [join(this.intercomDir, "native.pid"), this.pidPath].find(existsSync);
    const pid = path && Number(readFileSync(path, "utf8"));
    if (!pid || !isRunning(pid)) return;
    process.kill(pid, "SIGKILL");
    await eventually(() => expect(isRunning(pid)).toBe(false));
  }
}

/**
 * `test` with a `sandbox`. `connect`, `alice` and `bob` imply a running `broker`, which reads `config` if a test
 * supplies one. `bob` joins after `alice`.
 */
export const test = base.extend({
  // biome-ignore lint/correctness/noEmptyPattern: vitest reads a fixture's dependencies from this pattern
  sandbox: async ({}, use) => {
    const sandbox = new Sandbox();
    sandbox.enter();
    await use(sandbox);
    await sandbox.close();
  },
  config: null,
  broker: async ({ sandbox, config }, use) => {
    if (config) sandbox.write("config.json", JSON.stringify(config));
    await use(await sandbox.startBroker());
  },
  connect: ({ sandbox, broker: _ }, use) => use((name, options) => sandbox.connect(name, options)),
  alice: async ({ connect }, use) => use(await connect("alice")),
  bob: async ({ connect, alice: _ }, use) => use(await connect("bob")),
});
