import { registerTerminalOrderingBarrier } from "intercom-native";
import { describe, expect } from "vitest";
import { eventually, expectNotice, rejection } from "./support/assertions.mjs";
import { connectOld, DELIVERED, sendAll, sendAsk } from "./support/clients.mjs";
import { labels, numbered, texts } from "./support/records.mjs";
import { startSession } from "./support/remote.mjs";
import { test } from "./support/sandbox.mjs";
import { connectBusy, connectDeaf, expectStatus, visit } from "./support/states.mjs";
import { dialAs, mockBroker } from "./support/wire.mjs";

const TIME = expect.any(Number);
const marks = (messages) => messages.map(({ body }) => [body.content.text, body.redelivered ?? false]);

describe.concurrent("status", () => {
  test("follows a message from held to answered", async ({ sandbox, alice }) => {
    await visit(sandbox, "worker");
    const sent = await alice.send("worker", { text: "hi" });
    expect(await alice.status(sent.id)).toEqual({
      id: sent.id,
      from: { id: alice.sessionId, name: "alice", group: "default" },
      to: { id: expect.any(String), name: "worker", group: "default" },
      state: "held",
      at: { held: TIME },
    });
    const worker = await connectBusy(sandbox, "worker");
    await worker.awaitQueued(1);
    await expectStatus(alice, sent, "delivered");
    expect(worker.read()).toEqual(["hi"]);
    await expectStatus(alice, sent, "read");
    await worker.client.send("alice", { text: "thanks", replyTo: sent.id });
    const { at } = await expectStatus(alice, { id: sent.id.slice(0, 8) }, "answered");
    expect(at).toEqual({ held: TIME, delivered: TIME, read: TIME, answered: TIME });
  });

  test("says that no more is known of an old client", async ({ sandbox, alice }) => {
    const old = await connectOld(sandbox, "old");
    const sent = await alice.send("old", { text: "hi" });
    expect(await old.takeTexts()).toEqual(["hi"]);
    await expectStatus(alice, sent, { state: "delivered", reason: expect.stringMatching(/\w/) });
  });

  test("knows no message of another group, and names a wrong argument", async ({ alice, bob: _, connect }) => {
    const sent = await alice.send("bob", { text: "hi" });
    const stranger = await connect("stranger", { group: "red" });
    expect((await rejection(stranger.status(sent.id))).code).toBe("NOT_FOUND");
    expect((await rejection(stranger.cancel(sent.id))).code).toBe("NOT_FOUND");
    for (const id of [undefined, 7]) expect((await rejection(alice.status(id))).code).toBe("INVALID_ARGUMENT");
  });

  test("is the same after a broker's orderly restart", async ({ sandbox, alice, bob: _ }) => {
    await visit(sandbox, "worker");
    const read = await alice.send("bob", { text: "read", confirm: true });
    const [held, withdrawn] = await sendAll(alice, "worker", ["held", "withdrawn"]);
    await alice.cancel(withdrawn.id);
    const statuses = () => Promise.all([read, held, withdrawn].map(({ id }) => alice.status(id)));
    const before = await statuses();
    expect(before.map(({ state }) => state)).toEqual(["read", "held", "withdrawn"]);
    await sandbox.replaceBroker("SIGTERM");
    expect(await statuses()).toEqual(before);
  });

  test("and cancel fail at once under a broker that has no states", async ({ sandbox }) => {
    const { client } = await (await mockBroker(sandbox)).establish();
    for (const call of [client.status("x"), client.cancel("x")]) {
      expect((await rejection(call)).message).toMatch(/broker/);
    }
  });
});

describe.concurrent("unread mail", () => {
  test("waits for a listener, and is confirmed only then", async ({ sandbox, alice }) => {
    const worker = await connectDeaf(sandbox, "worker");
    const confirmed = alice.send("worker", { text: "first", messageId: "first", confirm: true });
    await alice.send("worker", { text: "second" });
    await worker.listSessions();
    expect(await alice.status("first")).toMatchObject({ state: "delivered" });
    const heard = [];
    worker.on("message", (_, { content }) => heard.push(content.text));
    expect(await confirmed).toEqual(DELIVERED);
    expect(heard).toEqual(["first", "second"]);
  });

  test.for(["leaves", "clears its queue and leaves"])(
    "goes to the successor, in order and marked, when its recipient %s",
    async (how, { sandbox, alice, connect }) => {
      const worker = await connectBusy(sandbox, "worker");
      await alice.send("worker", { text: "read" });
      await worker.awaitQueued(1);
      expect(worker.read()).toEqual(["read"]);
      for (const text of numbered(3)) expect(await alice.send("worker", { text, confirm: true })).toEqual(DELIVERED);
      if (how !== "leaves") worker.queue.clear();
      await worker.client.disconnect();
      const later = await alice.send("worker", { text: "later" });

      const successor = await connect("worker");
      const expected = [...numbered(3).map((text) => [text, true]), ["later", false]];
      expect(marks(await successor.awaitMessages(4))).toEqual(expected);
      await expectStatus(alice, later, "read");
    },
  );

  test("of a killed recipient comes once, although its sender retries", async ({ sandbox, alice, connect }) => {
    const worker = await startSession(sandbox, "worker");
    worker.signal("SIGSTOP");
    const options = { text: "deploy", messageId: "deploy-1", confirm: true };
    const first = alice.send("worker", options);
    await expectStatus(alice, { id: "deploy-1" }, "delivered");
    await worker.kill();
    expect(await first).toMatchObject({ delivered: false });

    const successor = await connect("worker");
    expect(await alice.send("worker", options)).toMatchObject(DELIVERED);
    expect(marks(await successor.awaitMessages(1))).toEqual([["deploy", true]]);
  });

  test.for(["sender", "recipient"])("survives the broker's death with its %s's", async (who, { sandbox, broker }) => {
    const [sender, worker] = await Promise.all([startSession(sandbox, "sender"), startSession(sandbox, "worker")]);
    const release = await worker.block();
    for (const text of numbered(3)) expect(await sender.order("send", "worker", { text })).toEqual(DELIVERED);
    broker.kill("SIGKILL");
    if (who === "sender") {
      await sender.kill();
      release();
      await eventually(async () => expect((await worker.order("report")).received).toEqual({ sender: numbered(3) }));
      return;
    }
    await worker.kill();
    await eventually(async () => expect(await sandbox.brokerPid()).not.toBe(broker.pid));
    const successor = await sandbox.connect("worker");
    expect(marks(await successor.awaitMessages(3))).toEqual(numbered(3).map((text) => [text, true]));
  });

  test("stays if it could not be written to an old client", async ({ sandbox, alice, connect }) => {
    await visit(sandbox, "worker");
    const sent = await sendAll(
      alice,
      "worker",
      numbered(20).map((text) => text.padEnd(100_000)),
    );
    (await dialAs(sandbox, "worker")).socket.destroy();
    await expectStatus(alice, sent.at(-1), "held");
    const states = await Promise.all(sent.map(async ({ id }) => (await alice.status(id)).state));
    const unwritten = numbered(20).filter((_, index) => states[index] === "held");
    expect(unwritten.length).toBeGreaterThan(10);
    const successor = await connect("worker");
    expect(texts(await successor.awaitMessages(unwritten.length)).map((text) => text.trimEnd())).toEqual(unwritten);
  });

  test("does not come again after a listener has ended its session", async ({ sandbox, alice, connect }) => {
    await visit(sandbox, "worker");
    await sendAll(alice, "worker", ["first", "second"]);
    const worker = await connectDeaf(sandbox, "worker");
    await new Promise((resolve) => worker.on("message", () => resolve(worker.disconnect())));
    expect(texts(await (await connect("worker")).awaitMessages(1))).toEqual(["second"]);
  });

  test("does not come again after a listener has ended its process", async ({ sandbox, alice }) => {
    await visit(sandbox, "worker");
    await sendAll(alice, "worker", ["first", "second"]);
    expect(await sandbox.runFixture("take-one.mjs")).toBe("first");
    expect(await sandbox.runFixture("take-one.mjs")).toBe("second");
  });

  test("stays unread if the barrier fails to deliver it", async ({ sandbox, connect }) => {
    const parent = await connectBusy(sandbox, "parent");
    const child = await connect("child", { source: { subagentRunId: "run" } });
    const [first, second, third] = await sendAll(child, "parent", ["first", "second", "third"]);
    await parent.awaitQueued(3);
    await child.cancel(first.id);
    let emit;
    const events = {
      on(_, handler) {
        emit = handler;
        return () => {};
      },
    };
    const deliver = async ({ bodyText }) => {
      await child.listSessions();
      if (bodyText === "third") throw new Error("refused");
    };
    sandbox.defer(registerTerminalOrderingBarrier({ events }, { queue: parent.queue, deliver }));
    const notice = { runId: "run", terminalAt: Date.now(), source: "result-relay", sourceSessionTargets: ["child"] };
    emit(notice);
    await rejection(notice.completion);
    await expectStatus(child, second, "read");
    expect(await child.cancel(third.id)).toMatchObject({ cancelled: true });
    expect(parent.read()).toEqual([]);
  });
});

describe.concurrent("taking a message back", () => {
  test("removes it from the mailbox", async ({ sandbox, alice, connect }) => {
    await visit(sandbox, "worker");
    const [sent] = await sendAll(alice, "worker", ["deploy", "kept"]);
    expect(await alice.cancel(sent.id)).toMatchObject({ cancelled: true, state: "withdrawn" });
    await sandbox.replaceBroker();
    expect(texts(await (await connect("worker")).awaitMessages(1))).toEqual(["kept"]);
  });

  test("removes it from an idle queue, and from the asks that are pending there", async ({ sandbox, alice }) => {
    const worker = await connectBusy(sandbox, "worker");
    const ask = await sendAsk(alice, "worker", "deploy");
    await alice.send("worker", { text: "kept" });
    await worker.awaitQueued(2);
    expect(await alice.cancel(ask.id)).toMatchObject({ cancelled: true });
    expect(worker.read()).toEqual(["kept"]);
    expect(worker.tracker.listPending()).toEqual([]);
  });

  test("works while the recipient's event loop is blocked", async ({ sandbox, alice }) => {
    const worker = await startSession(sandbox, "worker");
    const release = await worker.block();
    const [sent] = await sendAll(alice, "worker", ["deploy", "kept"]);
    expect(await alice.cancel(sent.id)).toMatchObject({ cancelled: true });
    release();
    expect((await worker.order("report")).received).toEqual({ alice: ["kept"] });
  });

  test("is too late once it is read, and only for its sender", async ({ alice, bob }) => {
    const sent = await alice.send("bob", { text: "deploy", confirm: true });
    expect(await alice.cancel(sent.id)).toMatchObject({ cancelled: false, state: "read", code: "TOO_LATE" });
    expect((await rejection(bob.cancel(sent.id))).code).toBe("NOT_AUTHORIZED");
  });

  test("either wins or loses a race with the read, and says which", async ({ sandbox, alice }) => {
    const worker = await connectBusy(sandbox, "worker");
    const read = [];
    const cancelled = [];
    for (const [index, text] of numbered(100).entries()) {
      const sent = await alice.send("worker", { text, confirm: true });
      const result = alice.cancel(sent.id);
      const until = performance.now() + index / 100;
      while (performance.now() < until);
      read.push(...worker.read());
      if ((await result).cancelled) cancelled.push(text);
    }
    expect([...read, ...cancelled].sort()).toEqual(numbered(100).sort());
  });

  test("with replaces happens only if the new message is accepted", async ({ sandbox, alice }) => {
    const worker = await connectBusy(sandbox, "worker");
    const first = await alice.send("worker", { text: "deploy v1" });
    expect(await alice.send("nobody", { text: "x", replaces: first.id })).toMatchObject({ code: "NOT_FOUND" });
    expect(await alice.status(first.id)).toMatchObject({ state: "delivered" });

    const second = await alice.send("worker", { text: "deploy v2", replaces: first.id, confirm: true });
    const replaced = { id: first.id, cancelled: true, reason: expect.stringContaining(second.id) };
    expect(second).toMatchObject({ delivered: true, replaced });
    expect(worker.read()).toEqual(["deploy v2"]);
    const third = await alice.send("worker", { text: "deploy v3", replaces: second.id });
    expect(third).toMatchObject({ delivered: true, replaced: { cancelled: false, code: "TOO_LATE" } });
  });
});

describe.concurrent("an ask that has ended", () => {
  const endings = {
    "timed out": (alice) => rejection(alice.ask("worker", { text: "deploy", timeoutMs: 1000 })),
    async "was aborted"(alice, arrived) {
      const controller = new AbortController();
      const asked = rejection(alice.ask("worker", { text: "deploy", signal: controller.signal }));
      await arrived();
      controller.abort();
      await asked;
    },
    async "lost its asker"(alice, arrived) {
      await sendAsk(alice, "worker", "deploy");
      await arrived();
      await alice.disconnect();
    },
    async "was interrupted in the extension's tool"(alice, arrived) {
      alice.updatePresence({ status: "tool:intercom" });
      await sendAsk(alice, "worker", "deploy");
      await arrived();
      alice.updatePresence({ status: "idle" });
    },
  };

  test.for(Object.keys(endings))("is not read if it %s", async (how, { sandbox, alice }) => {
    const worker = await connectBusy(sandbox, "worker");
    const arrival = new Promise((resolve) => worker.client.once("message", (_, message) => resolve(message)));
    await endings[how](alice, () => arrival);
    await expectStatus(worker.client, await arrival, "withdrawn");
    expect(worker.read()).toEqual([]);
    expect(worker.tracker.listPending()).toEqual([]);
  });

  test("is no longer pending for a recipient that has read it, which can still answer", async ({ sandbox, alice }) => {
    const worker = await connectBusy(sandbox, "worker");
    const controller = new AbortController();
    const asked = rejection(alice.ask("worker", { text: "well?", signal: controller.signal }));
    await worker.awaitQueued(1);
    expect(worker.read()).toEqual(["well?"]);
    expect(worker.tracker.listPending()).toHaveLength(1);
    controller.abort();
    await asked;
    await eventually(() => expect(worker.tracker.listPending()).toEqual([]));

    const { from, message } = worker.tracker.resolveReplyTarget({});
    expect(await worker.client.reply(from, message, { text: "late" })).toEqual(DELIVERED);
    expect(await alice.takeTexts()).toEqual(["late"]);
  });

  test("is settled by a reply that is held for its asker", async ({ sandbox, alice, connect }) => {
    const worker = await connectBusy(sandbox, "worker");
    const ask = await sendAsk(alice, "worker");
    await worker.awaitQueued(1);
    const entries = worker.queue.drain();
    expect(labels(entries)).toEqual(["well?"]);
    await expectStatus(alice, ask, "read");
    await alice.disconnect();

    const [{ from, message }] = entries;
    expect(await worker.client.reply(from, message, { text: "yes" })).toMatchObject({ queued: true });
    expect(() => worker.tracker.resolveReplyTarget({})).toThrow(/No active/);
    await expectStatus(worker.client, ask, "answered");
    expect(texts(await (await connect("alice")).awaitMessages(1))).toEqual(["yes"]);
  });
});

describe.concurrent("time and urgency", () => {
  test("a message expires in an idle queue, and its sender is told", async ({ sandbox, alice }) => {
    const worker = await connectBusy(sandbox, "worker");
    const sent = await alice.send("worker", { text: "lunch?", expiresInMs: 500 });
    await expectNotice(alice, sent, "MAIL_EXPIRED", "worker");
    await expectStatus(alice, sent, "expired");
    expect(worker.read()).toEqual([]);
  });

  test("an expiry reaches the sender's successor, also if no broker ran then", async ({ sandbox, broker, alice }) => {
    await visit(sandbox, "worker");
    const sent = await alice.send("worker", { text: "lunch?", expiresInMs: 1500 });
    const expiry = (await alice.status(sent.id)).at.held + 1500;
    await alice.disconnect();
    broker.kill("SIGKILL");
    await eventually(() => expect(Date.now()).toBeGreaterThan(expiry));
    await sandbox.startBroker();
    await expectNotice(await sandbox.connect("alice"), sent, "MAIL_EXPIRED", "worker");
  });

  test("hold keeps a message for a name that has not been seen", async ({ alice, connect }) => {
    expect(await alice.send("newcomer", { text: "refused" })).toMatchObject({ code: "NOT_FOUND" });
    expect(await alice.send("newcomer", { text: "welcome", hold: true })).toMatchObject({ queued: true });
    expect(texts(await (await connect("Newcomer", { cwd: "/elsewhere" })).awaitMessages(1))).toEqual(["welcome"]);
  });

  test("an ask to a name that is away says so", async ({ sandbox, alice }) => {
    await visit(sandbox, "worker");
    expect((await rejection(alice.ask("worker", { text: "well?" }))).message).toMatch(/worker.* is away/);
  });

  test("the recipient sees a priority", async ({ alice, bob }) => {
    for (const priority of ["urgent", "fyi"]) await alice.send("bob", { text: "hi", priority });
    expect((await bob.takeMessages()).map(({ body }) => body.priority)).toEqual(["urgent", "fyi"]);
  });

  test.for([
    [{ priority: "high" }, /urgent, normal or fyi/],
    [{ priority: "fyi", expectsReply: true }, /ask/],
    [{ expiresInMs: -1 }, /expiresInMs/],
    [{ expiresInMs: "soon" }, /expiresInMs/],
    [{ replaces: 7 }, /replaces/],
  ])("%j is refused with its cause", async ([options, cause], { alice, bob }) => {
    const { message, reason } = await alice.send("bob", { text: "hi", ...options }).catch((error) => error);
    expect(message ?? reason).toMatch(cause);
    expect(await bob.takeTexts()).toEqual([]);
  });
});
