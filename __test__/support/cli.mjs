import { writeFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { expect } from "vitest";
import { eventually } from "./assertions.mjs";
import { EXECUTABLE } from "./sandbox.mjs";

/** Clears the screen, sets the title, rings, backs up and overwrites, in 7-bit and 8-bit controls. */
export const CONTROLS = "a\x1b[2Jb\x1b]0;title\x07c\bd\re\x9b31mf\x7fg";

export const quote = (word) => `'${word.replaceAll("'", "'\\''")}'`;
export const commandLine = (args) => [EXECUTABLE, ...args].map(quote).join(" ");

/** The complete lines of `text`. */
export const lines = (text) => text.split("\n").slice(0, -1);
export const jsonLines = (text) => lines(text).map((line) => JSON.parse(line));

/**
 * Starts a program that has `intercom` on its PATH. `printed` is its output so far. Its stdin is `input`, and stays
 * open if that is `null`.
 */
export function startProgram(sandbox, command, args, { input = "", env, cwd = sandbox.home, ...options } = {}) {
  const { NO_COLOR: _, CLICOLOR: _off, CLICOLOR_FORCE: _forced, ...inherited } = process.env;
  const PATH = [dirname(EXECUTABLE), process.env.PATH].join(delimiter);
  const settings = { PATH, SHELL: "/bin/sh", TERM: "xterm-256color" };
  const child = sandbox.start(command, args, {
    ...options,
    cwd,
    env: { ...inherited, ...settings, ...sandbox.env, ...env },
  });
  child.printed = { stdout: "", stderr: "" };
  for (const name of Object.keys(child.printed)) {
    child[name]?.on("data", (text) => {
      child.printed[name] += text;
    });
  }
  // A command need not read its input.
  child.stdin?.on("error", () => {});
  if (input !== null) child.stdin?.end(input);
  return child;
}

export const start = (sandbox, args, options) => startProgram(sandbox, EXECUTABLE, args, options);

/** Runs the executable with a stdout that nobody reads. The shell holds it back until that is so. */
export function onClosedPipe(sandbox, args) {
  const child = startProgram(sandbox, "sh", ["-c", `read _; exec ${commandLine(args)}`], { input: null });
  child.stdout.once("close", () => child.stdin.end()).destroy();
  return child.exited;
}

/** Runs the executable to its end: `{ code, signal, stdout, stderr }`. */
export const intercom = (sandbox, args, options) => start(sandbox, args, options).exited;

/** The stdout of a command that must succeed quietly. */
export async function output(sandbox, args, options) {
  const { stdout, ...end } = await intercom(sandbox, args, options);
  expect(end).toEqual({ code: 0, signal: null, stderr: "" });
  return stdout;
}

/** The objects that a command prints with `--json`. */
export async function json(sandbox, [command, ...args], options) {
  return jsonLines(await output(sandbox, [command, "--json", ...args], options));
}

/** Runs a command that must fail with `--json`. Returns its exit code as `exit`, and the error's fields. */
export async function jsonError(sandbox, [command, ...args], options) {
  const { code, stdout } = await intercom(sandbox, [command, "--json", ...args], options);
  const printed = jsonLines(stdout);
  expect(printed).toEqual([{ error: { code: expect.stringMatching(/^[A-Z_]+$/), message: expect.any(String) } }]);
  return { exit: code, ...printed[0].error };
}

/** The sessions that `intercom list` shows. */
export async function listed(sandbox, args = [], options = {}) {
  const [{ sessions }] = await json(sandbox, ["list", ...args], options);
  return sessions;
}

/** Waits until `intercom list --all` shows `name` with these fields. */
export function expectListed(sandbox, name, fields) {
  return eventually(async () => {
    const session = (await listed(sandbox, ["--all"])).find((session) => session.name === name);
    expect(session).toMatchObject(fields);
    return session;
  });
}

/** Starts `intercom listen` and waits until others can see it. */
export async function listen(sandbox, name, args = [], options = {}) {
  const listener = start(sandbox, ["listen", "--as", name, ...args], options);
  await expectListed(sandbox, name, { connected: true });
  return listener;
}

/** Fetches a name's mail, as JSON. The first call makes the name known. */
export const inbox = (sandbox, name, options) => json(sandbox, ["inbox", "--as", name], options);

/** Has `client` answer every ask with the content that `answer` makes of its content. */
export function answerAsks(client, answer = (content) => content) {
  client.on("message", (from, { id, expectsReply, content }) => {
    // The asker can have its reply, and the test be over, before this send has its result.
    if (expectsReply) client.send(from.id, { ...answer(content), replyTo: id }).catch(() => {});
  });
}

/** A shell command that blocks until `open` is called or the sandbox is gone. */
export function gate(sandbox, name = "gate") {
  const path = join(sandbox.home, name);
  return {
    command: `while [ -d ${quote(sandbox.home)} ] && [ ! -e ${quote(path)} ]; do sleep 0.02; done`,
    open: () => writeFileSync(path, ""),
  };
}

/**
 * Starts the executable with these arguments, or a shell line, on a pseudo-terminal from util-linux's `script`. What is
 * written to `stdin` is typed, and `stdout` is what the terminal gets, with CRLF line ends.
 */
export function onTerminal(sandbox, args, { columns = 120, rows = 40, ...options } = {}) {
  const line = `stty cols ${columns} rows ${rows}; ${Array.isArray(args) ? `exec ${commandLine(args)}` : args}`;
  return startProgram(sandbox, "script", ["-qefc", line, "/dev/null"], { input: null, ...options });
}
