import { randomInt } from "node:crypto";
import { expect } from "vitest";
import { eventually } from "./support/assertions.mjs";
import { numbered } from "./support/records.mjs";
import { startSession } from "./support/remote.mjs";
import { test } from "./support/sandbox.mjs";

const MESSAGES = Number(process.env.STORM_MESSAGES ?? 8000);
const KILLS = Number(process.env.STORM_KILLS ?? 5);
const NAMES = numbered(8, "session-");
/** What one session sends in one round. Each round has one kill, at a random point of one session's share. */
const SHARE = Math.ceil(MESSAGES / NAMES.length / KILLS);

test(`${NAMES.length} sessions exchange ${MESSAGES} messages once and in order while the broker is killed ${KILLS} times`, {
  timeout: 60_000 + KILLS * 5000 + MESSAGES,
}, async ({ sandbox, broker }) => {
  expect(KILLS).toBeGreaterThan(0);
  const sessions = await Promise.all(NAMES.map((name) => startSession(sandbox, name)));
  const expected = Object.fromEntries(NAMES.map((name) => [name, {}]));

  /** Has every session send `count` numbered messages, to each of the others in turn. */
  async function exchange(count, options, crashFor = () => null) {
    const failures = NAMES.map((from, sender) => {
      const peers = NAMES.filter((name) => name !== from);
      const sends = Array.from({ length: count }, (_, index) => {
        const to = peers[index % peers.length];
        expected[to][from] ??= [];
        const text = String(expected[to][from].length);
        expected[to][from].push(text);
        return [to, { text, ...options }];
      });
      return sessions[sender].order("pipeline", sends, crashFor(sender));
    });
    expect((await Promise.all(failures)).flat()).toEqual([]);
  }

  let { pid } = broker;
  for (let round = 0; round < KILLS; round++) {
    const crash = { pid, index: randomInt(SHARE) };
    await exchange(SHARE, {}, (sender) => (sender === round % NAMES.length ? crash : null));
    await eventually(async () => expect(await sandbox.brokerPid()).not.toBe(pid));
    pid = await sandbox.brokerPid();
  }
  // Once the last message of every pair is confirmed, all before it must have arrived.
  await exchange(NAMES.length - 1, { confirm: true });

  for (const [index, { order, sessionId }] of sessions.entries()) {
    expect(await order("report")).toEqual({ sessionId, received: expected[NAMES[index]], troubles: [] });
  }
});
