// A stand-in for a container, made with util-linux's `unshare`.
import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { quote, startProgram } from "./cli.mjs";
import { EXECUTABLE } from "./sandbox.mjs";

export const IS_ROOT = process.getuid?.() === 0;

// Any other user needs a user namespace to mount. Outside it, that namespace's root is still the same user.
const AS_ROOT = IS_ROOT ? [] : ["--map-root-user"];
const NAMESPACES = [...AS_ROOT, "--mount", "--net", "--pid", "--mount-proc", "--kill-child"];

export const CAN_UNSHARE = spawnSync("unshare", [...NAMESPACES, "mount", "-t", "tmpfs", "none", "/tmp"]).status === 0;

/** It has a home of its own, and sees nothing of the sandbox but the intercom directory, at another path. */
export class Container {
  #sandbox;
  #setUp;

  constructor(sandbox, { readOnly = false, uid } = {}) {
    this.#sandbox = sandbox;
    this.home = sandbox.another().home;
    this.intercomDir = join(this.home, "mounted");
    const bin = join(this.home, "bin");
    for (const dir of [sandbox.intercomDir, this.intercomDir, bin]) mkdirSync(dir, { recursive: true, mode: 0o700 });
    const variables = [`HOME=${this.home}`, `INTERCOM_DIR=${this.intercomDir}`, `PATH=${bin}:/usr/bin:/bin`];
    const asUser = uid ? ["unshare", `--setuid=${uid}`, `--setgid=${uid}`] : [];
    this.#setUp = [
      ["chmod", "755", this.home],
      ["mount", "--bind", dirname(EXECUTABLE), bin],
      ["mount", "--bind", ...(readOnly ? ["-o", "ro"] : []), sandbox.intercomDir, this.intercomDir],
      ["mount", "-t", "tmpfs", "none", sandbox.home],
      ["cd", this.home],
      ["exec", ...asUser, "env", "-i", ...variables],
    ]
      .map((words) => words.map(quote).join(" "))
      .join(" && ");
    sandbox.defer(() => this.#forgetInnerPids());
  }

  /** The command that runs a program inside. When that ends, or the command is killed, all that runs inside dies. */
  command(...args) {
    return ["unshare", [...NAMESPACES, "sh", "-c", `${this.#setUp} "$@"`, "sh", ...args]];
  }

  start(...args) {
    return startProgram(this.#sandbox, ...this.command(...args));
  }

  intercom(...args) {
    return this.start("intercom", ...args).exited;
  }

  /** The sandbox kills the pid in these files. One that was written inside is that of a stranger out here. */
  #forgetInnerPids() {
    for (const path of ["native.pid", "broker.pid"].map((name) => join(this.#sandbox.intercomDir, name))) {
      if (existsSync(path) && !this.#isOurs(Number(readFileSync(path, "utf8")))) rmSync(path);
    }
  }

  #isOurs(pid) {
    try {
      return readFileSync(`/proc/${pid}/environ`, "utf8").split("\0").includes(`HOME=${this.#sandbox.home}`);
    } catch {
      return false;
    }
  }
}
