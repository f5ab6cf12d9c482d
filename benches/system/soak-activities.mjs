// What goes on during a soak. Each activity checks that its own messages arrive once, whole and in order.
import { deepEqual, equal, ok, rejects } from "node:assert/strict";
import { execFile } from "node:child_process";
import { EventEmitter, on } from "node:events";
import { promisify } from "node:util";
import { brokerBinaryPath, connect } from "intercom-native";
import { KiB } from "./numbers.mjs";
import { block } from "./server.mjs";
import { register, sessionRecord } from "./session.mjs";

/**
 * @typedef {{ broker: import("./server.mjs").Server, agentDir: string, group: string }} Place
 * @typedef {import("intercom-native").IntercomClient} Client
 * @typedef {import("intercom-native").IntercomEvents["message"]} Arrival
 * @typedef {object} Activity
 * @property {number} pauseMs Between two turns.
 * @property {(place: Place) => Promise<() => Promise<number>>} start Connects the sessions that stay for the whole
 *   soak, and returns a turn, which gives the number of messages that it checked.
 */

let serial = 0;
/** @param {number} count @param {number} [bytes] */
export const uniqueTexts = (count, bytes = 200) =>
  Array.from({ length: count }, () => `${serial++} `.padEnd(bytes, "x"));

/** @param {EventEmitter} emitter */
export function mailbox(emitter) {
  const arrivals = on(emitter, "message");
  /** @returns {Promise<Arrival>} */
  const next = async () => (await arrivals.next()).value;
  /** @param {string[]} texts */
  async function expect(texts) {
    for (const text of texts) ok((await next())[1].content.text === text, "A message was lost, repeated or changed");
    return texts.length;
  }
  return { next, expect };
}

/** @param {Place} place @param {string} name */
export async function join({ agentDir, group }, name) {
  const client = await connect({ name, group, agentDir });
  return { name, client, ...mailbox(client) };
}

/** @param {Client} sender @param {string} to @param {string[]} texts @param {string} [outcome] */
export async function sendAll(sender, to, texts, outcome = "delivered") {
  const results = await Promise.all(texts.map((text) => sender.send(to, { text })));
  for (const { delivered, code, reason } of results) equal(delivered ? "delivered" : code, outcome, reason);
  return results;
}

/** Fills the remembered deliveries, and rotates the history about once a minute. @type {Activity["start"]} */
async function chatter(place) {
  const [sender, recipient] = [await join(place, "sender"), await join(place, "recipient")];
  return async () => {
    const texts = [...uniqueTexts(30), ...uniqueTexts(2, 16 * KiB)];
    await sendAll(sender.client, recipient.name, texts);
    return recipient.expect(texts);
  };
}

/** Fills the known sessions: two in three visitors have a new name. @type {Activity["start"]} */
async function churn(place) {
  const resident = await join(place, "resident");
  let visits = 0;
  return async () => {
    const visitor = await join(place, ++visits % 3 ? `visitor-${visits}` : "regular");
    await visitor.client.updatePresenceAcked({ status: `visit ${visits}` });
    const texts = uniqueTexts(2);
    await sendAll(visitor.client, resident.name, texts);
    await sendAll(resident.client, visitor.name, texts);
    const checked = (await resident.expect(texts)) + (await visitor.expect(texts));
    await visitor.client.disconnect();
    return checked;
  };
}

/** One ask is answered, one times out, and the recipient of the third leaves. @type {Activity["start"]} */
async function asks(place) {
  const [asker, expert] = [await join(place, "asker"), await join(place, "expert")];
  return async () => {
    const [text = ""] = uniqueTexts(1);
    const answer = expert.next().then(([from, ask]) => expert.client.reply(from, ask, { text: ask.content.text }));
    const [reply] = await Promise.all([asker.client.ask(expert.name, { text, blocking: true }), answer]);
    equal(reply.content.text, text);

    await rejects(asker.client.ask(expert.name, { text, timeoutMs: 50 }), { code: "TIMEOUT" });
    await expert.expect([text]);

    const quitter = await join(place, "quitter");
    const left = quitter.expect([text]).then(() => quitter.client.disconnect());
    await Promise.all([rejects(asker.client.ask(quitter.name, { text }), { code: "RECIPIENT_LEFT" }), left]);
    return 4;
  };
}

/** @type {Activity["start"]} */
async function collectedMail(place) {
  const sender = await join(place, "sender");
  await (await join(place, "traveller")).client.disconnect();
  return async () => {
    const texts = uniqueTexts(10, KiB);
    await sendAll(sender.client, "traveller", texts, "QUEUED");
    const traveller = await join(place, "traveller");
    await traveller.expect(texts);
    await traveller.client.disconnect();
    return texts.length;
  };
}

/** @type {Activity["start"]} */
async function expiringMail(place) {
  const sender = await join(place, "sender");
  return async () => {
    const emigrant = await join(place, `emigrant-${serial++}`);
    await emigrant.client.disconnect();
    const held = await sendAll(sender.client, emigrant.name, uniqueTexts(50, KiB), "QUEUED");
    const notices = await Promise.all(held.map(sender.next));
    deepEqual(
      new Set(notices.map(([, notice]) => `${notice.replyTo} ${notice.replyErrorCode}`)),
      new Set(held.map(({ id }) => `${id} MAIL_EXPIRED`)),
    );
    return held.length;
  };
}

/** A session reads nothing until sends to it are refused, and then catches up. @type {Activity["start"]} */
async function stalledReader(place) {
  const sender = await join(place, "sender");
  return async () => {
    const reader = new EventEmitter();
    const { expect } = mailbox(reader);
    const session = sessionRecord(`sleeper-${serial++}`, place.group);
    const socket = await register(place.broker, place.agentDir, session, ({ type, message }) =>
      reader.emit(type, undefined, message),
    );
    socket.pause();
    const delivered = [];
    for (;;) {
      const [text = ""] = uniqueTexts(1, 256 * KiB);
      const result = await sender.client.send(session.name, { text });
      if (result.code === "STALLED") break;
      ok(result.delivered, result.reason);
      delivered.push(text);
    }
    socket.resume();
    await expect(delivered);
    socket.destroy();
    return delivered.length;
  };
}

/** The host's event loop is blocked while more comes than the addon reads ahead. @type {Activity["start"]} */
async function blockedHost(place) {
  const [sender, recipient] = [await join(place, "sender"), await join(place, "recipient")];
  return async () => {
    const texts = uniqueTexts(96, 64 * KiB);
    const sent = sendAll(sender.client, recipient.name, texts);
    await new Promise(setImmediate);
    block(200);
    await sent;
    return recipient.expect(texts);
  };
}

/** Fills the messages that `intercom reply` can answer. @type {Activity["start"]} */
async function commands(place) {
  const agent = await join(place, "agent");
  /** @param {string[]} args */
  async function intercom(...args) {
    const options = ["--agent-dir", place.agentDir, "--group", place.group, "--json"];
    const { stdout } = await promisify(execFile)(brokerBinaryPath(), [...args, ...options]);
    return stdout.split("\n").flatMap((line) => (line ? [JSON.parse(line)] : []));
  }
  return async () => {
    const [text = "", ...texts] = uniqueTexts(101);
    await intercom("send", agent.name, text, "--as", "cron");
    await agent.expect([text]);
    await sendAll(agent.client, "cron", texts, "QUEUED");
    const collected = (await intercom("inbox", "--as", "cron")).map((message) => message.text);
    deepEqual(collected, texts);
    equal((await intercom("list"))[0].sessions[0].name, agent.name);
    return 1 + texts.length;
  };
}

/** @type {Record<string, Activity>} */
export const ACTIVITIES = {
  chatter: { start: chatter, pauseMs: 150 },
  churn: { start: churn, pauseMs: 30 },
  asks: { start: asks, pauseMs: 250 },
  "collected-mail": { start: collectedMail, pauseMs: 500 },
  "expiring-mail": { start: expiringMail, pauseMs: 0 },
  "stalled-reader": { start: stalledReader, pauseMs: 20_000 },
  "blocked-host": { start: blockedHost, pauseMs: 15_000 },
  commands: { start: commands, pauseMs: 1500 },
};
