import { execFile, execFileSync } from "node:child_process";
import { cpSync, existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { expect } from "vitest";
import { hostPlatform } from "../../scripts/platforms.mjs";
import { eventually } from "./assertions.mjs";
import { fixturePath, projectPath, RUNTIMES } from "./sandbox.mjs";

export const VERSION = JSON.parse(readFileSync(projectPath("package.json"), "utf8")).version;
export const PLATFORM_PACKAGE = `intercom-native-${hostPlatform()}`;
export const WAYS = {
  ESM: [RUNTIMES.Node, "esm.mjs"],
  CommonJS: [RUNTIMES.Node, "commonjs.cjs"],
  Bun: [RUNTIMES.Bun, "esm.mjs"],
};

const NPM = execFileSync("sh", ["-c", "command -v npm"], { encoding: "utf8" }).trim();

// What `npm test` says about this checkout must not reach an npm that works on another project.
for (const name of Object.keys(process.env)) {
  if (/^npm_(package_|lifecycle_|config_(local_prefix|allow_scripts))|^INIT_CWD$/.test(name)) delete process.env[name];
}

/** The arguments of the `npm install` in docs/install.md that matches, with `url` for the repository's. */
export function documentedInstall(pattern, url) {
  const page = readFileSync(projectPath("docs/install.md"), "utf8");
  const commands = [...page.matchAll(/npm install ([^`#\n]+)/g)].map(([, args]) => args.trim());
  const args = commands.find((args) => pattern.test(args));
  expect(args, `docs/install.md has no npm install like ${pattern}`).toBeDefined();
  return args.split(" ").map((arg) => arg.replace("<URL>", url));
}

/** Makes a repository whose one commit is all that `dir` holds, and returns its URL. */
export function commitAll(dir) {
  const identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"];
  for (const args of [["init"], ["add", "."], [...identity, "commit", "-m", "Snapshot"]]) {
    execFileSync("git", args, { cwd: dir, stdio: "pipe" });
  }
  return `file://${dir}`;
}

/** A user's project outside the checkout. Its `PATH` holds Node and nothing else, so no cargo. */
export class Consumer {
  constructor(dir) {
    this.dir = dir;
    this.path = join(dir, "path");
    this.bin = join(dir, "node_modules/.bin/intercom");
    this.mainDir = join(dir, "node_modules/intercom-native");
    this.platformDir = join(dir, "node_modules", PLATFORM_PACKAGE);
  }

  static create(dir, manifest = {}) {
    const consumer = new Consumer(dir);
    cpSync(fixturePath("consumer"), dir, { recursive: true });
    writeFileSync(join(dir, "package.json"), JSON.stringify({ private: true, ...manifest }));
    mkdirSync(consumer.path);
    symlinkSync(process.execPath, join(consumer.path, "node"));
    return consumer;
  }

  /** One whose `node_modules` is where `npm install -g` puts packages, given this prefix. */
  static createGlobal(prefix) {
    return Object.assign(Consumer.create(join(prefix, "lib")), { bin: join(prefix, "bin/intercom") });
  }

  /** A copy that a test may damage. */
  copyInto(sandbox) {
    const dir = join(sandbox.home, "a user's project");
    cpSync(this.dir, dir, { recursive: true, verbatimSymlinks: true });
    return new Consumer(dir);
  }

  install(args, env) {
    const options = { cwd: this.dir, env: { ...process.env, PATH: this.path, ...env } };
    return promisify(execFile)(NPM, ["install", "--no-audit", "--no-fund", ...args], options);
  }

  /** Installs tarballs without asking any registry. */
  installTarballs(...args) {
    return this.install(["--offline", "--cache", join(dirname(this.dir), "npm-cache"), ...args]);
  }

  start(sandbox, [command, ...args], env) {
    return sandbox.start(command, args, { cwd: this.dir, env: { ...sandbox.env, PATH: this.path, ...env } });
  }

  /** Runs CommonJS code in which `intercom` is the installed package. */
  evaluate(sandbox, code, env) {
    return this.start(sandbox, [RUNTIMES.Node, "-e", `const intercom = require("intercom-native"); ${code}`], env)
      .exited;
  }

  /** Runs the main job, which must succeed quietly, and returns the executable that the package chose. */
  async runJob(sandbox, way = WAYS.ESM, env = {}) {
    const { stdout, ...end } = await this.start(sandbox, way, env).exited;
    expect(end).toEqual({ code: 0, signal: null, stderr: "" });
    const { answer, executable } = JSON.parse(stdout);
    expect(answer).toBe("ping pong");
    return executable;
  }

  /** Runs the main job on a broker that the bin started, and stops that with a signal to the bin. */
  async runJobThroughBin(sandbox) {
    const bin = this.start(sandbox, [this.bin, "broker", "--keep-alive"]);
    const pid = await sandbox.brokerPid();
    await this.runJob(sandbox);
    expect(await sandbox.brokerPid()).toBe(pid);
    bin.kill("SIGTERM");
    expect(await bin.exited).toMatchObject({ code: 0, stderr: "" });
    await eventually(() => expect(existsSync(sandbox.socketPath)).toBe(false));
  }
}
