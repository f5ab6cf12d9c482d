// Drives real agent hosts in terminals, against models that the caller scripts. Nothing here needs vitest.
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { claude } from "./hosts/claude.mjs";
import { codex } from "./hosts/codex.mjs";
import { gemini } from "./hosts/gemini.mjs";
import { opencode } from "./hosts/opencode.mjs";
import installHosts, { HOSTS_BIN } from "./install.mjs";
import { startModelServer } from "./models.mjs";
import { family, killAll, survivors } from "./processes.mjs";
import { Session } from "./session.mjs";
import { startTerminals } from "./terminal.mjs";

const HOSTS = { claude, codex, gemini, opencode };

export const HOST_NAMES = Object.keys(HOSTS);

/** Nothing is inherited: the suite may itself be run by an agent, or by someone with real API keys. */
function baseEnvironment(home, proxy) {
  return {
    HOME: home,
    PATH: [HOSTS_BIN, dirname(process.execPath), "/usr/local/bin", "/usr/bin", "/bin"].join(delimiter),
    TMPDIR: join(home, "tmp"),
    SHELL: "/bin/bash",
    TERM: "xterm-256color",
    LANG: "C.UTF-8",
    HTTP_PROXY: proxy,
    HTTPS_PROXY: proxy,
    NO_PROXY: "127.0.0.1,localhost",
  };
}

class Hosts {
  #hosts;
  #home;
  #models;
  #terminals;
  #sessions = [];

  async start(sandbox, names) {
    this.#hosts = names.map((name) => HOSTS[name]);
    this.#home = sandbox.home;
    this.#models = await startModelServer((request) => this.#route(request));
    this.env = { ...baseEnvironment(this.#home, this.#models.url), ...sandbox.env };
    mkdirSync(this.env.TMPDIR, { recursive: true });
    for (const host of this.#hosts)
      Object.assign(this.env, host.prepare(this.#home, `${this.#models.url}/${host.name}`));
    this.#terminals = await startTerminals(join(this.env.TMPDIR, "tmux"), { ...this.env, PATH: process.env.PATH });
  }

  /** Makes a git repository that every host trusts, unless it is there, and returns its path. */
  project(name) {
    const dir = join(this.#home, "projects", name);
    if (existsSync(dir)) return dir;
    mkdirSync(dir, { recursive: true });
    execFileSync("git", ["init", "--quiet", dir], { env: this.env, stdio: "ignore" });
    for (const host of this.#hosts) host.trust?.(this.#home, dir);
    return dir;
  }

  /** Starts a host and waits until it takes input. `project` is a name or a path from `project()`. */
  async open(name, { resume, project = resume?.project ?? "project", env, args = [], launcher = [] } = {}) {
    const host = this.#hosts.find((host) => host.name === name);
    if (!host) throw new Error(`${name} is not among the prepared hosts`);
    const cwd = project.startsWith("/") ? project : this.project(project);
    const session = new Session(host, cwd, this.#home);
    const url = `${this.#models.url}/${name}/${this.#sessions.push(session) - 1}`;
    const command = [...launcher, name, ...(resume ? host.resumeArgs(resume, this.#home) : []), ...args];
    const pane = await this.#terminals.open(command, { cwd, env: { ...this.env, ...host.env?.(url), ...env } });
    await session.start(pane, { resuming: Boolean(resume) });
    return session;
  }

  /** A path starts with the host's name and then, where a host can be given an address of its own, the session. */
  async #route(request) {
    const [, name, index] = request.path.split("/");
    const host = HOSTS[name];
    if (host.answerSideRequest(request)) return;
    const session = this.#sessions[index] ?? (await this.#sessionShowing(host.ownerOf(request)));
    if (session) session.receive(request);
    else request.response.writeHead(400).end("No terminal has shown this conversation");
  }

  /** The last session opened wins, since a resumed one has the id of the one before it. */
  async #sessionShowing(id) {
    const find = () => this.#sessions.findLast((session) => session.id === id);
    // A conversation can be woken before its terminal has drawn it.
    for (let attempt = 0; attempt < 100 && !find() && this.#terminals; attempt++) {
      await Promise.allSettled([...this.#sessions.map((session) => session.readId()), sleep(100)]);
    }
    return find();
  }

  /** Ends every process that the hosts started. */
  async close() {
    const terminals = this.#terminals;
    this.#terminals = undefined;
    if (terminals) {
      const daemons = this.#hosts.flatMap((host) => host.daemons?.(this.#home) ?? []);
      const orphans = survivors(this.#sessions.flatMap((session) => session.leftBehind)).map(({ pid }) => pid);
      await killAll(family([terminals.pid, ...daemons, ...orphans]));
    }
    this.#models?.close();
  }
}

/**
 * Gives `sandbox.home` the files of someone who already uses the named hosts.
 * Only `home` is required of `sandbox`. Its `env` reaches the hosts, and its `defer` gets the cleanup.
 */
export async function prepareHosts(sandbox, names = HOST_NAMES) {
  installHosts();
  const hosts = new Hosts();
  sandbox.defer?.(() => hosts.close());
  await hosts.start(sandbox, names);
  return hosts;
}
