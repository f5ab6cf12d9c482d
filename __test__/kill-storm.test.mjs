import { randomInt } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { eventually } from "./support/assertions.mjs";
import { lines } from "./support/cli.mjs";
import { numbered } from "./support/records.mjs";
import { fixturePath, RUNTIMES, test } from "./support/sandbox.mjs";

const MESSAGES = Number(process.env.STORM_MESSAGES ?? 7000);
const KILLS = Number(process.env.STORM_KILLS ?? 7);
/** How many sends a sender has under way. */
const PIPELINE_DEPTH = 8;
const SENDERS = numbered(2, "sender-");
const RECIPIENTS = ["idle", "busy"];
/** Who is killed together, round after round. */
const VICTIMS = [["broker"], ["recipient"], ["sender"], ["broker", "recipient"], ["broker", "sender"]];

function planRounds() {
  const rounds = [];
  for (let kills = 0; kills < KILLS; kills += rounds.at(-1).length) {
    rounds.push(VICTIMS[rounds.length % VICTIMS.length].slice(0, KILLS - kills));
  }
  return rounds;
}

test(`none of ${MESSAGES} messages is lost untold while the broker, senders and recipients are killed ${KILLS} times`, {
  timeout: 90_000 + KILLS * 10_000 + MESSAGES,
}, async ({ sandbox, broker: _ }) => {
  const sessions = new Map();
  async function startSession(name) {
    const args = [fixturePath("storm-session.mjs"), name, join(sandbox.home, name), ...RECIPIENTS];
    const child = sandbox.start(RUNTIMES.Node, args, { stdio: ["ignore", "inherit", "inherit", "ipc"] });
    sessions.set(name, child);
    await once(child, "message");
  }
  /** The words after `kind` on each line that these sessions have written. */
  const noted = (names, kind) =>
    names
      .flatMap((name) => lines(readFileSync(join(sandbox.home, name), "utf8")))
      .filter((line) => line.startsWith(kind))
      .map((line) => line.split(" ").slice(1));
  const order = (count) => {
    for (const name of SENDERS) sessions.get(name).send(Math.ceil(count / SENDERS.length));
  };
  async function sendUpTo(total) {
    const missing = () => total - noted(SENDERS, "accepted").length;
    if (missing() > 0) order(missing());
    await eventually(() => expect(missing()).toBeLessThanOrEqual(0));
  }
  /** Until a sender has sent again what a dead broker and a dead recipient had, it has the only copy. */
  async function awaitRecovery() {
    const counts = () => SENDERS.map((name) => noted([name], "accepted").length);
    const before = counts();
    order(SENDERS.length * (PIPELINE_DEPTH + 1));
    await eventually(() => expect(counts().every((count, index) => count > before[index] + PIPELINE_DEPTH)).toBe(true));
  }
  await Promise.all([...RECIPIENTS, ...SENDERS].map(startSession));

  const rounds = planRounds();
  const share = Math.ceil(MESSAGES / rounds.length);
  for (const [round, victims] of rounds.entries()) {
    const pid = await sandbox.brokerPid();
    const names = victims.flatMap((kind) => ({ sender: SENDERS, recipient: RECIPIENTS })[kind]?.[randomInt(2)] ?? []);
    order(share);
    await sleep(randomInt(5, 40));
    if (victims.includes("broker")) process.kill(pid, "SIGKILL");
    for (const name of names) sessions.get(name).kill("SIGKILL");
    await Promise.all(names.map((name) => sessions.get(name).exited.then(() => startSession(name))));
    if (victims.includes("broker")) await eventually(async () => expect(await sandbox.brokerPid()).not.toBe(pid));
    if (victims.includes("broker") && victims.includes("recipient")) await awaitRecovery();
    await sendUpTo(share * (round + 1));
  }

  await eventually(() => {
    const settled = new Set([...noted(RECIPIENTS, "shown"), ...noted(SENDERS, "told")].map(([id]) => id));
    expect(noted(SENDERS, "accepted").filter(([id]) => !settled.has(id))).toEqual([]);
  });
  expect(noted([...SENDERS, ...RECIPIENTS], "disconnected")).toEqual([]);

  const seen = new Set();
  const faults = { misaddressed: [], unmarked: [], outOfOrder: [] };
  let repeats = 0;
  for (const recipient of RECIPIENTS) {
    const lastNumbers = new Map();
    for (const [id, mark] of noted([recipient], "shown")) {
      const [sender, to, number] = id.split(":");
      if (to !== recipient) faults.misaddressed.push(id);
      if (seen.has(id)) {
        repeats++;
        if (mark !== "redelivered") faults.unmarked.push(id);
        continue;
      }
      seen.add(id);
      if (Number(number) < lastNumbers.get(sender)) faults.outOfOrder.push(id);
      lastNumbers.set(sender, Number(number));
    }
  }
  expect(faults).toEqual({ misaddressed: [], unmarked: [], outOfOrder: [] });
  if (process.env.STORM_MESSAGES) {
    const count = (kind) => noted(SENDERS, kind).length;
    console.log({ accepted: count("accepted"), refused: count("refused"), told: count("told"), repeats });
  }
});
