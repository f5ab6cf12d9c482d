import { spawn, spawnSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { IntercomClient } from "intercom-native";
import { test as base, expect } from "vitest";
import { eventually } from "./assertions.mjs";
import { registration } from "./records.mjs";

export const projectPath = (path) => fileURLToPath(new URL(`../../${path}`, import.meta.url));
export const fixturePath = (name) => projectPath(`__test__/fixtures/${name}`);

export const EXECUTABLE = projectPath("target/release/intercom");
export const RUNTIMES = { Node: process.execPath, Bun: projectPath("node_modules/.bin/bun") };

const CLIENT_EVENTS = ["message", "session_joined", "session_left", "presence_update", "error", "disconnected"];

// The suite may itself be run by an agent, whose settings must not leak into it.
for (const name of Object.keys(process.env)) if (/^(ATOMIC|PI)_/.test(name)) delete process.env[name];

/** The state letters that `ps` gives a process: empty once it is gone, `Z` first for a zombie. */
export function processState(pid) {
  const { error, stdout } = spawnSync("ps", ["-o", "stat=", "-p", String(pid)], { encoding: "utf8" });
  if (error) throw error;
  return stdout.trim();
}

/** The pid of a process that has ended. */
export function deadPid() {
  return spawnSync("true").pid;
}

/** A client that keeps the events it emits, as `[name, ...arguments]`. */
class RecordingClient extends IntercomClient {
  events = [];

  constructor() {
    super();
    for (const name of CLIENT_EVENTS) this.on(name, (...args) => this.events.push([name, ...args]));
  }

  /** Takes the events so far. The round trip comes back behind all that the broker has queued for this client. */
  async takeEvents() {
    await this.listSessions();
    return this.events.splice(0);
  }

  async takeMessages() {
    const events = await this.takeEvents();
    return events.filter(([name]) => name === "message").map(([, from, body, channel]) => ({ from, body, channel }));
  }

  async takeTexts() {
    return (await this.takeMessages()).map(({ body }) => body.content.text);
  }
}

/** A temporary home and agent directory, and the owner of all that a test starts in it. */
class Sandbox {
  #cleanups = [];

  constructor(agentDirName = "agent") {
    this.home = realpathSync(mkdtempSync(join(tmpdir(), "intercom-")));
    this.agentDir = join(this.home, agentDirName);
    this.intercomDir = join(this.agentDir, "intercom");
    this.socketPath = join(this.intercomDir, "broker.sock");
    this.pidPath = join(this.intercomDir, "broker.pid");
    this.lockPath = join(this.intercomDir, "broker.spawn.lock");
    this.logPath = join(this.intercomDir, "broker.log");
    this.env = { HOME: this.home, ATOMIC_CODING_AGENT_DIR: this.agentDir };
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
    this.defer(() => child.kill("SIGKILL") && new Promise((resolve) => child.on("exit", resolve)));
    return child;
  }

  /** Runs a fixture, which must end cleanly and quietly, and returns the JSON that it printed. */
  async runFixture(name, { runtime = "Node", args = [] } = {}) {
    const { stdout, ...end } = await this.start(RUNTIMES[runtime], [fixturePath(name), ...args]).exited;
    expect(end).toEqual({ code: 0, signal: null, stderr: "" });
    return JSON.parse(stdout);
  }

  /** Starts the executable and waits until it listens. */
  async startBroker(args = ["broker", "--keep-alive"]) {
    const broker = this.start(EXECUTABLE, args);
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

  async close() {
    for (const cleanup of this.#cleanups.splice(0).reverse()) await cleanup();
    await this.#stopDetachedBroker();
    rmSync(this.home, { recursive: true, force: true, maxRetries: 5 });
  }

  /** A broker from `spawnBrokerIfNeeded` is known only by its pid file. One that was killed leaves that behind. */
  async #stopDetachedBroker() {
    const pid = existsSync(this.pidPath) && Number(readFileSync(this.pidPath, "utf8"));
    const running = () => /^[^Z]/.test(processState(pid));
    if (!pid || !running()) return;
    process.kill(pid, "SIGKILL");
    await eventually(() => expect(running()).toBe(false));
  }
}

/** `test` with a `sandbox`. `connect`, `alice` and `bob` imply a running `broker`; `bob` joins after `alice`. */
export const test = base.extend({
  // biome-ignore lint/correctness/noEmptyPattern: vitest reads a fixture's dependencies from this pattern
  sandbox: async ({}, use) => {
    const sandbox = new Sandbox();
    sandbox.enter();
    await use(sandbox);
    await sandbox.close();
  },
  broker: async ({ sandbox }, use) => use(await sandbox.startBroker()),
  connect: ({ sandbox, broker: _ }, use) => use((name, options) => sandbox.connect(name, options)),
  alice: async ({ connect }, use) => use(await connect("alice")),
  bob: async ({ connect, alice: _ }, use) => use(await connect("bob")),
});
