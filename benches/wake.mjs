// Measures how long an idle session of a real host takes from the start of a send command to its model's request.
//
//   wake.mjs [--hcom PATH]    with tmux; PATH is an executable of hcom, which is then measured on Claude Code too
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, realpathSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, dirname, join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { parseArgs, promisify } from "node:util";
import { prepareHosts } from "../__test__/hosts/support/index.mjs";
import { median, rounded, table } from "./system/numbers.mjs";

const EXECUTABLE = fileURLToPath(new URL("../target/release/intercom", import.meta.url));
const TITLES = { claude: "Claude Code", codex: "Codex", opencode: "opencode" };
const ROUNDS = 9;
const SETTLE_MS = 2000;

/**
 * @typedef {{ at: number, text: string, say: () => void, useIntercom: (tool: string) => void }} Call
 * @typedef {{ nextCall: () => Promise<Call> }} Session
 * @typedef {{ label: string, session: Session, send: (text: string) => Promise<unknown>, times: number[] }} Subject
 */

/** @type {(() => unknown)[]} */
const cleanups = [];

/** A home of its own, in which these hosts run against a scripted model. @param {string[]} names */
async function prepareHome(names) {
  const home = realpathSync(mkdtempSync(join(tmpdir(), "intercom-wake-")));
  cleanups.push(() => rmSync(home, { recursive: true, force: true, maxRetries: 5 }));
  const hosts = await prepareHosts(
    { home, defer: (/** @type {() => unknown} */ close) => cleanups.push(close) },
    names,
  );
  /** @param {string} command @param {string[]} args */
  const run = async (command, ...args) => (await promisify(execFile)(command, args, { env: hosts.env })).stdout;
  return { hosts, run };
}

/** @returns {Promise<Subject[]>} */
async function ours() {
  const { hosts, run } = await prepareHome(Object.keys(TITLES));
  await run(EXECUTABLE, "setup");
  const broker = spawn(EXECUTABLE, ["broker", "--keep-alive"], { env: hosts.env, stdio: "ignore" });
  cleanups.splice(-1, 0, () => broker.kill() && once(broker, "exit"));
  const subjects = [];
  for (const [host, label] of Object.entries(TITLES)) {
    const session = await hosts.open(host);
    while (!(await run(EXECUTABLE, "list")).includes(`${host}-project`)) await sleep(200);
    subjects.push({ label, session, send: (text) => run(EXECUTABLE, "send", `${host}-project`, text), times: [] });
  }
  return subjects;
}

/** @param {string} hcom @returns {Promise<Subject>} */
async function peer(hcom) {
  const { hosts, run } = await prepareHome(["claude"]);
  hosts.env.PATH = dirname(hcom) + delimiter + hosts.env.PATH;
  const session = await hosts.open("claude", { launcher: [hcom] });
  await sleep(SETTLE_MS);
  const [{ name }] = JSON.parse(await run(hcom, "list", "--json"));
  const send = (/** @type {string} */ text) => run(hcom, "send", `@${name}`, "--from", "bench", "--", text);
  return { label: "Claude Code, by hcom", session, send, times: [] };
}

/**
 * Milliseconds until the model is called. It must then have the text, or find it in its inbox.
 * @param {Subject} subject
 * @param {string} text
 */
async function wake({ label, session, send }, text) {
  const start = Date.now();
  const [, first] = await Promise.all([send(text), session.nextCall()]);
  let call = first;
  if (!call.text.includes(text)) {
    call.useIntercom("inbox");
    call = await session.nextCall();
  }
  if (!call.text.includes(text)) throw new Error(`${label} was woken without its mail`);
  call.say();
  return first.at - start;
}

const { values } = parseArgs({ options: { hcom: { type: "string" } } });
try {
  const subjects = await ours();
  if (values.hcom) subjects.push(await peer(resolve(values.hcom)));
  for (let round = 0; round < ROUNDS; round++) {
    for (const subject of subjects) {
      await sleep(SETTLE_MS);
      subject.times.push(await wake(subject, `message-${round}`));
    }
  }
  const rows = subjects.map(({ label, times }) => [label, ...[median(times), times[0]].map(rounded)]);
  console.log(table(["From send to the model's request, ms", "Median", "Never prompted"], rows));
} finally {
  for (const cleanup of cleanups.reverse()) await cleanup();
}
