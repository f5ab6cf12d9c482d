#!/usr/bin/env node
// The `intercom` bin: runs the executable as if it had been called directly. It never loads the addon.
import { spawn } from "node:child_process";
import { constants } from "node:os";
import { locateExecutable } from "./binaries";

const SIGNALS: NodeJS.Signals[] =
  process.platform === "win32"
    ? ["SIGINT", "SIGBREAK"]
    : ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2"];

function fail(message: string): void {
  console.error(`intercom: ${message}`);
  process.exitCode = 1;
}

function run(path: string, args: string[], env: NodeJS.ProcessEnv): void {
  // A Windows console signals the child itself, and `kill` there would end it with no clean-up.
  const forward = (signal: NodeJS.Signals) => process.platform === "win32" || child.kill(signal);
  for (const signal of SIGNALS) process.on(signal, forward);
  const child = spawn(path, args, { stdio: "inherit", env });
  child.on("error", (error) => fail(`Cannot run ${path}: ${error.message}`));
  child.on("exit", (code, signal) => {
    for (const name of SIGNALS) process.off(name, forward);
    // The code stands in for a signal that Node ignores, such as SIGPIPE.
    process.exitCode = signal ? 128 + constants.signals[signal] : (code ?? 1);
    if (signal) process.kill(process.pid, signal);
  });
}

const { path, problem } = locateExecutable();
const variables = { INTERCOM_NATIVE_PACKAGE_DIR: __dirname, INTERCOM_NATIVE_BIN_PID: String(process.pid) };
if (problem) fail(problem);
else run(path, process.argv.slice(2), { ...process.env, ...variables });
