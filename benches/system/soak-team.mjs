// What a team does during a soak, and what crosses the mirror of another broker.
import { deepEqual, ok, rejects } from "node:assert/strict";
import { EventEmitter } from "node:events";
import { connect } from "intercom-native";
import { frame, register, sessionRecord } from "./session.mjs";
import { join, mailbox, sendAll, uniqueTexts } from "./soak-activities.mjs";

/** @typedef {import("./soak-activities.mjs").Activity} Activity */

/** Of three held messages, one is cancelled and one replaced. @type {Activity["start"]} */
async function states(place) {
  const sender = await join(place, "sender");
  await (await join(place, "traveller")).client.disconnect();
  return async () => {
    const [replacement = "", ...texts] = uniqueTexts(4);
    const ids = (await sendAll(sender.client, "traveller", texts, "QUEUED")).map(({ id }) => id);
    ok((await sender.client.cancel(ids[0] ?? "")).cancelled);
    ok((await sender.client.send("traveller", { text: replacement, replaces: ids[1] ?? "" })).replaced?.cancelled);
    const traveller = await join(place, "traveller");
    await traveller.expect([texts[2] ?? "", replacement]);
    await traveller.client.disconnect();
    const statuses = await Promise.all(ids.map((id) => sender.client.status(id)));
    deepEqual(
      statuses.map(({ state }) => state),
      ["withdrawn", "withdrawn", "read"],
    );
    return 4;
  };
}

/** A new member joins for each turn, and leaves after it. @type {Activity["start"]} */
async function pools(place) {
  const asker = await join(place, "asker");
  /** @type {string[]} */
  let done = [];
  /** @param {string} name */
  async function member(name) {
    const client = await connect({ name, group: place.group, agentDir: place.agentDir });
    client.on("message", (from, job) => {
      done.push(job.content.text);
      void client.reply(from, job, job.content);
    });
    await client.joinPool("builders");
    return client;
  }
  await member("regular");
  return async () => {
    const helper = await member("helper");
    const texts = uniqueTexts(8);
    done = [];
    const replies = await Promise.all(texts.map((text) => asker.client.ask("builders", { text })));
    deepEqual(
      replies.map(({ content }) => content.text),
      texts,
    );
    deepEqual(done.sort(), texts.sort());
    await helper.leavePool();
    await helper.disconnect();
    return 2 * texts.length;
  };
}

/** @type {Activity["start"]} */
async function everyone(place) {
  const sender = await join(place, "sender");
  const others = await Promise.all(["one", "two", "three"].map((name) => join(place, name)));
  return async () => {
    const texts = uniqueTexts(3);
    await sendAll(sender.client, "*", texts);
    for (const other of others) await other.expect(texts);
    return others.length * texts.length;
  };
}

/** Each claim is of a new path, and waited for until its holder leaves. @type {Activity["start"]} */
async function claims(place) {
  const rival = await join(place, "rival");
  let count = 0;
  return async () => {
    const directory = `${place.agentDir}/project-${count++}`;
    const holder = await join(place, "holder");
    await holder.client.claim(`${directory}/**`);
    await rejects(rival.client.checkClaims(`${directory}/a.rs`), { code: "CLAIMED" });
    const waiting = rival.client.claim(`${directory}/a.rs`, { waitMs: 10_000 });
    await holder.client.disconnect();
    const { id } = await waiting;
    deepEqual(await rival.client.release(), [id]);
    return 0;
  };
}

/** A new session of the other broker and one of ours write to each other. @type {Activity["start"]} */
export async function mirrored(place) {
  const resident = await join(place, "resident");
  let visits = 0;
  return async () => {
    const events = new EventEmitter();
    const session = sessionRecord(`visitor-${visits++}`, place.group);
    const { expect } = mailbox(events);
    const socket = await register(place.broker, place.agentDir, session, ({ type, message }) =>
      events.emit(type, undefined, message),
    );
    await resident.client.waitFor(session.name, { timeoutMs: 10_000 });
    const texts = uniqueTexts(5);
    await sendAll(resident.client, session.name, texts);
    await expect(texts);
    for (const text of texts) {
      const message = { id: text.split(" ")[0], timestamp: Date.now(), content: { text } };
      socket.write(frame(Buffer.from(JSON.stringify({ type: "send", to: resident.name, message }))));
    }
    await resident.expect(texts);
    socket.destroy();
    return 2 * texts.length;
  };
}

/** @type {Record<string, Activity>} */
export const TEAM_ACTIVITIES = {
  states: { start: states, pauseMs: 300 },
  pools: { start: pools, pauseMs: 300 },
  everyone: { start: everyone, pauseMs: 300 },
  claims: { start: claims, pauseMs: 100 },
};
