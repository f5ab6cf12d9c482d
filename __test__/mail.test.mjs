import { once } from "node:events";
import { existsSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { IntercomClient } from "intercom-native";
import { describe, expect } from "vitest";
import { eventually, expectNotice, notBefore, rejection } from "./support/assertions.mjs";
import { CLIENTS, DELIVERED, OURS, sendAll } from "./support/clients.mjs";
import { intercom } from "./support/host.mjs";
import { MiB, names, numbered, registration, texts } from "./support/records.mjs";
import { startSession } from "./support/remote.mjs";
import { EXECUTABLE, test } from "./support/sandbox.mjs";

/** Where SQLite's header keeps `PRAGMA user_version`. */
const FORMAT_OFFSET = 60;
const NOT_FOUND = /^Session not found/;

/** Makes a session known to the broker, and absent. Returns the id that it had. */
async function visit(connect, name, fields) {
  const client = await connect(name, fields);
  const { sessionId } = client;
  await client.disconnect();
  return sessionId;
}

/** Brings a session back, checks that exactly `expected` waited for it, and has it leave again. */
async function expectMail(connect, name, expected, fields) {
  const client = await connect(name, fields);
  const mail = await client.awaitMessages(expected.length);
  const postman = await connect("postman", fields);
  expect(await postman.send(client.sessionId, { text: "live" })).toEqual(DELIVERED);
  expect(texts([...mail, ...(await client.awaitMessages(1))])).toEqual([...expected, "live"]);
  await Promise.all([client.disconnect(), postman.disconnect()]);
  return mail;
}

async function mailProblems(sandbox) {
  const { findings } = JSON.parse((await intercom(sandbox, ["doctor", "--json"])).stdout);
  return findings.filter(({ topic, ok }) => topic === "mail" && !ok).map(({ message }) => message);
}

describe.concurrent.for(CLIENTS)("with $name", ({ test, refused, held }) => {
  test("mail is delivered once and in order, as it was sent", async ({ alice, bob, connect }) => {
    await visit(connect, "worker");
    const content = { text: "\ud83d\0 漢字", attachments: [{ type: "file", name: "a", content: "b" }] };
    const flags = { replyTo: "ask-1", replyError: "no" };
    const first = await bob.send("worker", { ...content, ...flags });
    expect(first).toEqual(held);
    expect(first.reason).toMatch(/hour|60 min/);
    expect(await sendAll(alice, "worker", numbered(30))).toEqual(Array(30).fill(held));
    expect(names(await alice.listSessions())).toEqual(["alice", "bob"]);

    const [{ from, body }] = await expectMail(connect, "worker", [content.text, ...numbered(30)]);
    expect(from).toMatchObject({ id: bob.sessionId, name: "bob" });
    expect(body).toStrictEqual({ id: first.id, timestamp: expect.any(Number), content, ...flags });
    await expectMail(connect, "worker", []);
  });

  test("a name in any case, an old id and its prefix are all targets", async ({ alice, connect }) => {
    const id = await visit(connect, "worker");
    const targets = [" WORKER ", id, id.slice(0, 8)];
    for (const to of targets) expect(await alice.send(to, { text: to })).toEqual(held);
    await expectMail(connect, "worker", targets);
  });

  test("an old id reaches the same session once it is back", async ({ alice, connect }) => {
    const id = await visit(connect, "worker");
    const worker = await connect("worker");
    expect(await alice.send(id, { text: "plain" })).toEqual(DELIVERED);
    expect(await alice.send(id, { text: "reply", replyTo: "ask-1" })).toEqual(DELIVERED);
    expect(await worker.takeTexts()).toEqual(["plain", "reply"]);
  });

  test("an ask is never held, nor mail for an unknown name or another group", async ({ alice, connect }) => {
    await visit(connect, "worker");
    const redId = await visit(connect, "red-one", { group: "red" });
    const away = expect.stringContaining("is away");
    expect(await alice.send("worker", { text: "hi", expectsReply: true })).toEqual(refused("NOT_FOUND", away));
    for (const to of ["nobody", "red-one"]) {
      expect(await alice.send(to, { text: "hi" })).toEqual(refused("NOT_FOUND", "Session not found"));
    }
    expect((await alice.send(redId, { text: "hi" })).reason).toMatch(/^Session not found|different intercom group/);
    await expectMail(connect, "worker", []);
    await expectMail(connect, "red-one", [], { group: "red" });
  });

  test.for([{ name: "renamed" }, { group: "red" }])("%j leaves no mailbox", async (updates, { alice, bob }) => {
    await bob.updatePresenceAcked(updates);
    expect(await alice.send("bob", { text: "hi" })).toEqual(refused("NOT_FOUND", NOT_FOUND));
    await bob.disconnect();
    expect(await alice.send("bob", { text: "hi" })).toEqual(refused("NOT_FOUND", NOT_FOUND));
  });

  test.for([{ cwd: "/elsewhere" }, { group: "red" }])("%j is another session", async (fields, { alice, connect }) => {
    await visit(connect, "worker");
    await alice.send("worker", { text: "private" });
    await expectMail(connect, "worker", [], fields);
    await expectMail(connect, "worker", ["private"], { pid: 1, startedAt: 1, model: "another" });
  });

  test("a session that takes its name after registering gets its mail then", async ({ alice, connect }) => {
    await visit(connect, "worker");
    await alice.send("worker", { text: "hi" });
    const returned = await connect(undefined);
    await returned.updatePresenceAcked({ name: "worker" });
    expect(texts(await returned.awaitMessages(1))).toEqual(["hi"]);
  });

  test("of namesakes in several directories, the sender's own is meant", async ({ alice, connect }) => {
    for (const cwd of ["/one", "/two"]) await visit(connect, "worker", { cwd });
    expect(await alice.send("worker", { text: "to whom?" })).toEqual(refused("AMBIGUOUS", /worker/));
    const neighbour = await connect("neighbour", { cwd: "/one" });
    expect(await neighbour.send("worker", { text: "hi" })).toEqual(held);
    await expectMail(connect, "worker", [], { cwd: "/two" });
    await expectMail(connect, "worker", ["hi"], { cwd: "/one" });
  });

  test("a retry is neither held twice nor delivered after the hand-over", async ({ alice, connect }) => {
    await visit(connect, "worker");
    const send = (text) => alice.send("worker", { text, messageId: "m1" });
    expect([await send("once"), await send("once")]).toEqual([held, held]);
    expect(await send("other")).toEqual(refused("ID_CONFLICT", /different target or payload/));

    const worker = await connect("worker");
    expect(texts(await worker.awaitMessages(1))).toEqual(["once"]);
    expect(await send("once")).toEqual(DELIVERED);
    expect(await worker.takeTexts()).toEqual([]);
  });

  test("the reply to a killed asker is held, and nothing stays pending", async ({ sandbox, alice, connect }) => {
    const asker = await startSession(sandbox, "asker");
    const ask = await asker.order("send", "alice", { text: "well?", expectsReply: true });
    await Promise.all([once(alice, "session_left"), asker.kill()]);
    expect(await alice.send(asker.sessionId, { text: "yes", replyTo: ask.id })).toEqual(held);

    const returned = await connect("asker");
    expect(await alice.send("asker", { text: "no ring", expectsReply: true })).toEqual(DELIVERED);
    expect(texts(await returned.awaitMessages(2))).toEqual(["yes", "no ring"]);
  });

  test("a script that has exited gets the reply when it runs again, once", async ({ sandbox, alice, connect }) => {
    const sent = await sandbox.runFixture("cron.mjs", { args: ["report"] });
    const [{ from }] = await alice.takeMessages();
    expect(await alice.send(from.id, { text: "thanks", replyTo: sent.id })).toEqual(held);
    expect(await sandbox.runFixture("cron.mjs")).toMatchObject({ replyTo: sent.id, content: { text: "thanks" } });
    await expectMail(connect, "cron", [], { cwd: sandbox.home });
  });

  test.for(["SIGKILL", "SIGTERM"])("mail and mailboxes outlast a %s", async (signal, { sandbox, broker, connect }) => {
    /** Has a new session send `text` and leave. */
    async function post(text) {
      const sender = await connect("sender");
      expect(await sender.send("worker", { text, messageId: text })).toEqual(held);
      await sender.disconnect();
    }
    async function restart(running) {
      running.kill(signal);
      await running.exited;
      return sandbox.startBroker();
    }
    await visit(connect, "worker");
    await post("first");
    const second = await restart(broker);
    await post("first");
    await post("second");
    await expectMail(connect, "worker", ["first", "second"]);
    await restart(second);
    await expectMail(connect, "worker", []);
  });

  describe("config.json", () => {
    const configured = (config) => test.extend({ config });

    configured({ mail: false })("mail: false holds nothing", async ({ sandbox, alice, connect }) => {
      await visit(connect, "worker");
      expect(await alice.send("worker", { text: "hi" })).toEqual(refused("NOT_FOUND", "Session not found"));
      await expectMail(connect, "worker", []);
      expect(existsSync(sandbox.mailPath)).toBe(false);
    });

    configured({ mailSeconds: 2 })("mailSeconds ends mail, and its sender is told", async ({ alice, connect }) => {
      await visit(connect, "worker");
      await notBefore(2000, async () => {
        const result = await alice.send("worker", { text: "hi" });
        expect(result).toEqual(held);
        expect(result.reason).toMatch(/\b2 s/);
        await expectNotice(alice, result, "MAIL_EXPIRED", "worker");
      });
      await expectMail(connect, "worker", []);
    });

    configured({ mailPerRecipient: 2 })("mailPerRecipient bounds each mailbox", async ({ alice, connect }) => {
      for (const name of ["worker", "other"]) await visit(connect, name);
      expect(await sendAll(alice, "worker", numbered(3))).toEqual([held, held, refused("MAIL_FULL", /worker/)]);
      expect(await alice.send("other", { text: "hi" })).toEqual(held);
      await expectMail(connect, "worker", numbered(2));
      expect(await alice.send("worker", { text: "room again" })).toEqual(held);
    });

    configured({ mailMegabytes: 2 })("mailMegabytes bounds all, and one to half", async ({ alice, connect }) => {
      const full = refused("MAIL_FULL", /\w/);
      const text = "x".repeat(0.3 * MiB);
      for (const name of ["one", "two", "three"]) await visit(connect, name);
      for (const name of ["one", "two"]) {
        expect(await sendAll(alice, name, Array(4).fill(text))).toEqual([held, held, held, full]);
      }
      expect(await alice.send("three", { text })).toEqual(full);
      await expectMail(connect, "one", Array(3).fill(text));
      expect(await alice.send("three", { text })).toEqual(held);
    });
  });
});

describe.concurrent("our client", () => {
  test("rejects an ask to an absent session", async ({ alice, connect }) => {
    await visit(connect, "worker");
    expect((await rejection(alice.ask("worker", { text: "well?" }))).code).toBe("NOT_FOUND");
  });

  test("leaves mail held until it has a listener", async ({ sandbox, alice, connect }) => {
    await visit(connect, "worker");
    await sendAll(alice, "worker", numbered(3));
    const worker = new IntercomClient();
    sandbox.defer(() => worker.disconnect());
    for (let round = 0; round < 2; round++) {
      await worker.disconnect();
      sandbox.enter();
      await worker.connect(registration("worker"));
      await worker.listSessions();
    }
    const received = [];
    worker.on("message", (_, { content }) => received.push(content.text));
    await eventually(() => expect(received).toEqual(numbered(3)));
    await worker.disconnect();
    await expectMail(connect, "worker", []);
  });

  test("holds mail once when the broker is killed among the sends", async ({ sandbox, alice, connect }) => {
    await visit(connect, "worker");
    const sends = numbered(200).map((text) => alice.send("worker", { text }));
    await sends[0];
    await sandbox.replaceBroker();
    expect(await Promise.all(sends)).toEqual(Array(200).fill(OURS.held));
    await expectMail(connect, "worker", numbered(200));
  });

  test("gets mail once when the broker is killed during the hand-over", async ({ broker, alice, connect }) => {
    await visit(connect, "worker");
    const labels = numbered(100);
    const padded = labels.map((text) => text.padEnd(MiB / 16));
    await sendAll(alice, "worker", padded);
    const worker = await connect("worker");
    broker.kill("SIGKILL");
    await broker.exited;
    await alice.send("worker", { text: "live", confirm: true });
    expect((await worker.takeTexts()).map((text) => text.trimEnd())).toEqual([...labels, "live"]);
  });
});

describe.concurrent("the store", () => {
  const connector = (sandbox) => (name, fields) => sandbox.connect(name, fields);

  /** Has a broker hold "kept" for `worker`, and exit by `end`. */
  async function leaveMail(sandbox, end = (broker) => broker.kill()) {
    const broker = await sandbox.startBroker(["broker"]);
    const alice = await sandbox.connect("alice");
    await visit(connector(sandbox), "worker");
    expect(await alice.send("worker", { text: "kept" })).toEqual(OURS.held);
    await alice.disconnect();
    end(broker);
    expect(await broker.exited).toMatchObject({ code: 0 });
  }

  test("keeps no idle broker running, and serves the next", async ({ sandbox }) => {
    await leaveMail(sandbox, () => {});
    expect(readFileSync(sandbox.mailPath).readUInt32BE(FORMAT_OFFSET)).toBe(1);
    expect(await mailProblems(sandbox)).toEqual([]);
    await sandbox.startBroker();
    await expectMail(connector(sandbox), "worker", ["kept"]);
  });

  test("is for its owner only", async ({ sandbox, alice, connect }) => {
    await visit(connect, "worker");
    await alice.send("worker", { text: "secret" });
    for (const suffix of ["", "-wal"]) expect(statSync(sandbox.mailPath + suffix).mode & 0o777).toBe(0o600);
    expect(await mailProblems(sandbox)).toEqual([]);
  });

  test.for([
    ["with a damaged header", (bytes) => bytes.fill("junk", 0, 100), /not a database|damaged/],
    ["with damaged pages", (bytes) => bytes.fill("junk", 4096), /malformed|damaged/],
    ["of a newer format", (bytes) => bytes.writeUInt32BE(2, FORMAT_OFFSET), /newer/],
  ])("%s is refused, reported and left untouched", async ([, spoil, cause], { sandbox }) => {
    await leaveMail(sandbox);
    const bytes = readFileSync(sandbox.mailPath);
    spoil(bytes);
    writeFileSync(sandbox.mailPath, bytes);
    expect(await mailProblems(sandbox)).toEqual([expect.stringMatching(cause)]);

    const broker = await sandbox.startBroker();
    const [alice, bob] = [await sandbox.connect("alice"), await sandbox.connect("bob")];
    await visit(connector(sandbox), "worker");
    expect(await alice.send("worker", { text: "hi" })).toEqual(OURS.refused("MAIL_FAILED", cause));
    expect(await alice.send("bob", { text: "live" })).toEqual(DELIVERED);
    expect(await bob.takeTexts()).toEqual(["live"]);
    expect(await mailProblems(sandbox)).toEqual([expect.stringMatching(cause)]);

    await Promise.all([alice.disconnect(), bob.disconnect()]);
    broker.kill();
    await broker.exited;
    expect(readFileSync(sandbox.mailPath).equals(bytes)).toBe(true);
  });

  test("on a full disk refuses, reports it and loses nothing", async ({ sandbox }) => {
    await leaveMail(sandbox);
    // A full disk fails the write and sends no signal.
    const script = 'trap "" XFSZ; ulimit -f 1024; exec "$0" broker --keep-alive';
    await sandbox.startBroker(["-c", script, EXECUTABLE], "sh");
    const connect = connector(sandbox);
    const sender = await connect("sender");
    const large = { text: "x".repeat(2 * MiB) };
    expect(await sender.send("worker", large)).toEqual(OURS.refused("MAIL_FAILED", /disk/));
    expect(await mailProblems(sandbox)).toEqual([expect.stringMatching(/disk/)]);
    await expectMail(connect, "worker", ["kept"]);
  });
});
