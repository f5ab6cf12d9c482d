import { describe, expect } from "vitest";
import { eventually, expectNotice, rejection } from "./support/assertions.mjs";
import { connectOld, DELIVERED, sendAsk } from "./support/clients.mjs";
import { dialPi, MESSAGE_EXTRAS, RECORD_FIELDS, test } from "./support/pi.mjs";
import { MiB, names, numbered, registration, UUID } from "./support/records.mjs";

const ASK = { expectsReply: true };
const BARE = { sessionId: undefined };
const HUGE = "x".repeat(MiB);

const ids = (frames) => frames.map(({ message }) => message.id);
const receipt = (messageId) => ({ messageId, status: "injected", timestamp: 5, detail: "é" });

async function expectDelivered(answer) {
  expect(await answer).toMatchObject({ type: "delivered", messageId: expect.any(String) });
  expect((await answer).delivery).not.toBe("queued");
}

async function expectQueued(answer) {
  expect(await answer).toMatchObject({ type: "delivered", messageId: expect.any(String), delivery: "queued" });
}

async function expectFailed(answer, reason = /\w/) {
  const failed = { type: "delivery_failed", messageId: expect.any(String), reason: expect.stringMatching(reason) };
  expect(await answer).toMatchObject(failed);
}

/** A `message_control` from pia. */
function control(fields) {
  const from = expect.objectContaining({ id: "pia-id", name: "pia" });
  return { type: "message_control", from, control: { timestamp: expect.any(Number), ...fields } };
}

const PEERS = [
  { name: "our client", test: test.extend({ peer: ({ connect }, use) => connect("peer").then(use) }) },
  {
    name: "an old client",
    test: test.extend({ peer: ({ sandbox, broker: _ }, use) => connectOld(sandbox, "peer").then(use) }),
  },
];

describe.concurrent("registering", () => {
  test("health is answered before and after it, and is no session", async ({ sandbox, alice, pia }) => {
    for (const client of [await dialPi(sandbox), pia]) {
      const answer = await client.call({ type: "health", requestId: "é" });
      expect(answer).toEqual({ type: "health_ok", requestId: "é", protocol: "pi-intercom", version: 1 });
    }
    expect(names(await alice.listSessions())).toEqual(["alice", "pia"]);
  });

  test.for([
    ["a UUID", "019a3f5e-7c1d-7e2f-8a3b-4c5d6e7f8a9b"],
    ["an upper-case UUID", "019A3F5E-7C1D-7E2F-8A3B-4C5D6E7F8A9B"],
    ["one letter", "a"],
    ["padded", " build bot "],
    ["quotes and other scripts", '"漢字"\\😀\n/..'],
    ["an unpaired surrogate", "id\ud83d"],
    ["long", "long".repeat(1000)],
  ])("an id that is %s is listed, reached, answered and missed", async ([, sessionId], { alice, connectPi }) => {
    const pia = await connectPi("pia", { sessionId });
    for (const sessions of [await alice.listSessions(), await pia.list()]) expect(sessions[1].id).toBe(sessionId);
    expect(await alice.send(sessionId, { text: "hi", confirm: true })).toEqual({ ...DELIVERED, confirmed: false });

    const answered = alice.ask(sessionId, { text: "well?" });
    const [, { from, message }] = await pia.take("message", 2);
    await expectDelivered(pia.send(from.id, "answer", { replyTo: message.id }));
    expect((await answered).content.text).toBe("answer");

    const unanswered = rejection(alice.ask("pia", { text: "and now?" }));
    await pia.take("message", 1);
    await pia.leave();
    expect((await unanswered).code).toBe("RECIPIENT_LEFT");
    expect(await alice.takeEvents()).toContainEqual(["session_left", sessionId]);
  });

  test("the start of an id is a target", async ({ alice, pia }) => {
    expect(await alice.send("pia-i", { text: "hi" })).toEqual(DELIVERED);
    expect(await pia.take()).toHaveLength(1);
  });

  test("an id in use is refused, and its holder stays", async ({ sandbox, alice, pia, connectPi }) => {
    for (const sessionId of [pia.sessionId, alice.sessionId]) {
      const second = await dialPi(sandbox);
      const answer = await second.call({ type: "register", session: registration("second"), sessionId });
      expect(answer).toMatchObject({ type: "error", error: expect.stringMatching(/\bid\b/i) });
      expect(await second.wire.next()).toBe(null);
    }
    expect(names(await pia.list())).toEqual(["alice", "pia"]);
    await pia.leave();
    await connectPi("pia");
  });

  test.for([
    [{ sessionId: "" }, /sessionId/],
    [{ sessionId: " \t\n" }, /sessionId/],
    [{ sessionId: 7 }, /sessionId/],
    [{ sessionId: null }, /sessionId/],
    [{ scopeId: "team" }, /scope.*agent director/is],
    [{ sessionId: "id", scopeId: "team" }, /scope.*agent director/is],
    [{ sessionId: "id", session: registration("pia", { status: HUGE }) }, /large|MiB/],
  ])("mistake %# is refused with an error frame", async ([fields, reason], { sandbox, alice }) => {
    const client = await dialPi(sandbox);
    const answer = await client.call({ type: "register", session: registration("pia"), ...fields });
    expect(answer).toMatchObject({ type: "error", error: expect.stringMatching(reason) });
    expect(await client.wire.next()).toBe(null);
    expect(await alice.takeEvents()).toEqual([]);
  });

  test("pi is in the group default", async ({ connect, pia }) => {
    await connect("other", { group: "red" });
    await connect("near", { group: "default" });
    expect(names(await pia.list())).toEqual(["pia", "near"]);
    await expectFailed(pia.send("other", "m"));
  });

  test("our client's ask outlasts a broker crash when pi comes back", async ({ sandbox, alice, pia, connectPi }) => {
    const answered = alice.ask("pia-id", { text: "well?" });
    const [{ from, message }] = await pia.take("message", 1);
    await sandbox.replaceBroker();
    const back = await connectPi("pia");
    await eventually(async () => expect(names(await back.list())).toContain("alice"));
    await expectDelivered(back.send(from.id, "answer", { replyTo: message.id }));
    expect((await answered).content.text).toBe("answer");
    expect(await alice.send("pia-id", { text: "thanks" })).toEqual(DELIVERED);
    expect(await back.take()).toMatchObject([{ message: { content: { text: "thanks" } } }]);
  });

  test("and ends when it does not", async ({ sandbox, alice, pia }) => {
    const ask = await sendAsk(alice, pia.sessionId);
    await sandbox.replaceBroker();
    await expectNotice(alice, ask, "RECIPIENT_LEFT", "pia");
  });
});

describe.concurrent("presence", () => {
  test("sets pi's fields, keeps those left out, and clears on null", async ({ pia, pete, connect }) => {
    const alice = await connect("alice");
    const extras = { runtimeFallbackAlias: true, contextPct: 12.5, contextTokens: 0, contextWindow: 200_000 };
    await pia.tell({ type: "presence", ...extras });
    await pia.tell({ type: "presence", status: "idle" });
    const updates = await pete.take("presence");
    expect(updates).toMatchObject([{ session: extras }, { session: { ...extras, status: "idle" } }]);
    expect((await alice.listSessions())[0]).toMatchObject(extras);

    await pia.tell({ type: "presence", runtimeFallbackAlias: false, contextPct: null, contextTokens: null });
    for (const [record] of [await pete.list(), await alice.listSessions()]) {
      expect(record).toMatchObject({ runtimeFallbackAlias: false, contextWindow: 200_000, status: "idle" });
      expect(Object.keys(record).filter((key) => key.startsWith("context"))).toEqual(["contextWindow"]);
    }
  });

  test("replaces what was registered", async ({ connectPi }) => {
    const pia = await connectPi("pia", { runtimeFallbackAlias: true, contextPct: 1, tmuxPane: "%2" });
    await pia.tell({ type: "presence", name: "named", runtimeFallbackAlias: false, contextPct: null });
    const [record] = await pia.list();
    expect(record).toMatchObject({ name: "named", runtimeFallbackAlias: false, tmuxPane: "%2" });
    expect(record).not.toHaveProperty("contextPct");
  });

  test("with a wrong type does not reach the others", async ({ pia, pete }) => {
    pia.wire.write({ type: "presence", contextPct: "x", runtimeFallbackAlias: 1 });
    await pia.leave();
    expect(names(await pete.list())).toEqual(["pete"]);
  });
});

describe.concurrent.for(PEERS)("with $name", ({ test }) => {
  test("asks go both ways, and a cycle is refused until cancel_ask", async ({ peer, pia, pete }) => {
    await expectDelivered(pia.send("peer", "ask", ASK));
    await pete.tell({ type: "cancel_ask", messageId: "ask" });
    await pia.tell({ type: "cancel_ask", messageId: "unknown" });
    expect((await peer.send("pia", { text: "ring", ...ASK })).reason).toMatch(/deadlock/i);

    await pia.tell({ type: "cancel_ask", messageId: "ask" });
    const ask = await sendAsk(peer, "pia");
    await expectFailed(pia.send("peer", "ring", ASK), /deadlock/i);
    await expectDelivered(pia.send("peer", "answer", { replyTo: ask.id }));
    expect(await peer.takeTexts()).toEqual(["ask", "answer"]);
    await peer.disconnect();
    expect(ids(await pia.take())).toEqual([ask.id]);
  });

  test("pi's ask ends in words when the peer leaves", async ({ peer, pia }) => {
    const id = peer.sessionId;
    await pia.send("peer", "ask", ASK);
    await peer.disconnect();
    const message = { replyTo: "ask", content: { text: expect.stringContaining("peer") } };
    expect(await pia.take("message", 1)).toMatchObject([{ from: { id }, message }]);
  });

  test.for([
    ["no text", "", /out of disk/],
    ["another text", "Sorry.", /^(?=.*Sorry\.)(?=.*out of disk)/s],
    ["the same text", "out of disk", /^(?!(.*out of disk){2}).*out of disk/s],
  ])("a replyError with %s is in the text, live and held", async ([, text, shown], { peer, pia, connectPi }) => {
    const reply = { text, replyTo: "ask", replyError: "out of disk" };
    const expected = [{ message: { replyTo: "ask", content: { text: expect.stringMatching(shown) } } }];
    await peer.send("pia", reply);
    expect(await pia.take()).toMatchObject(expected);
    await pia.leave();
    await peer.send("pia", reply);
    expect(await (await connectPi("pia")).take("message", 1)).toMatchObject(expected);
  });

  test("the peer gets no receipt and no control, and cannot be cancelled at", async ({ peer, pia }) => {
    const { id } = await peer.send("pia", { text: "hi" });
    await pia.tell({ type: "message_receipt", receipt: receipt(id) });
    await pia.send("peer", "first");
    await expectDelivered(pia.send("peer", "second", { supersedes: "first" }));
    await expectFailed(pia.cancel("second"));
    expect(await peer.takeTexts()).toEqual(["first", "second"]);
  });

  test("a message over 1 MiB is refused, to the byte of its frame", async ({ peer, pia }) => {
    const refused = await peer.send("pia", { text: "漢".repeat(MiB / 2), ...ASK });
    expect(refused).toMatchObject({ delivered: false, reason: expect.stringMatching(/1 MiB/) });
    await expectDelivered(pia.send("peer", "no ring", ASK));

    let [fits, over] = [MiB - 2048, MiB];
    while (over - fits > 1) {
      const size = Math.floor((fits + over) / 2);
      const { delivered } = await peer.send("pia", { text: "x".repeat(size) });
      expect(await pia.take()).toHaveLength(delivered ? 1 : 0);
      if (delivered) fits = size;
      else over = size;
    }
    expect(fits).toBeGreaterThan(MiB - 2048);
  });
});

describe.concurrent("receipts and controls", () => {
  test("receipts go from the recipient to the sender, and from nobody else", async ({ pia, pete, connectPi }) => {
    const third = await connectPi("third");
    await pia.send("pete", "m");
    await third.tell({ type: "message_receipt", receipt: receipt("m") });
    for (const id of ["m", "unknown", "m"]) await pete.tell({ type: "message_receipt", receipt: receipt(id) });
    const passed = { type: "message_receipt", from: expect.objectContaining({ id: "pete-id" }), receipt: receipt("m") };
    expect(await pia.take()).toEqual([passed, passed]);
    expect(await third.take()).toEqual([]);
  });

  test.for([
    ["an unknown status", { status: "read" }],
    ["a mistyped timestamp", { timestamp: "5" }],
    ["a null detail", { detail: null }],
    ["a detail of 1 MiB", { detail: HUGE }],
  ])("a receipt with %s is not passed on as it is", async ([, fields], { pia, pete }) => {
    await pia.send("pete", "m");
    pete.wire.write({ type: "message_receipt", receipt: { ...receipt("m"), ...fields } });
    await pete.leave();
    for (const frame of await pia.take()) expect(frame.receipt).not.toMatchObject(fields);
  });

  test("cancel_message tells a live recipient, and ends the ask", async ({ pia, pete }) => {
    await pia.send("pete", "ask", ASK);
    await pete.take();
    expect(await pia.cancel("ask")).toMatchObject({ type: "delivered", messageId: "ask" });
    expect(await pete.take()).toEqual([control({ action: "cancel", messageId: "ask" })]);
    await expectDelivered(pete.send("pia", "no ring", ASK));
  });

  test("cancel_message fails for an unknown id, another's message, or a recipient gone", async ({ pia, pete }) => {
    await pia.send("pete", "m");
    await expectFailed(pia.cancel("unknown"));
    await expectFailed(pete.cancel("m"));
    expect(ids(await pete.take())).toEqual(["m"]);
    await pete.leave();
    await expectFailed(pia.cancel("m"));
  });

  test("cancel_message discards the sender's held mail for good", async ({ sandbox, alice, pia, pete, connect }) => {
    await alice.disconnect();
    for (const id of ["kept", "dropped", "last"]) await expectQueued(pia.send("alice", id));
    await expectFailed(pete.cancel("kept"));
    await expectDelivered(pia.cancel("dropped"));
    await expectFailed(pia.cancel("dropped"));
    await expectQueued(pia.send("alice", "committed"));
    await connect("starter");
    await sandbox.replaceBroker();
    const mail = await (await connect("alice")).awaitMessages(3);
    expect(mail.map(({ body }) => body.id)).toEqual(["kept", "last", "committed"]);
  });

  test("supersedes is announced first, only for what this sender sent there", async ({ pia, pete, connectPi }) => {
    const third = await connectPi("third");
    await pia.send("pete", "old");
    await pete.take();
    await third.send("pete", "not mine", { supersedes: "old" });
    await pia.send("third", "elsewhere", { supersedes: "old" });
    await pia.send("pete", "never sent", { supersedes: "unknown" });
    expect(await third.take("message_control")).toEqual([]);
    expect(await pete.take("message_control")).toEqual([]);

    await expectDelivered(pia.send("pete", "new", { supersedes: "old" }));
    expect(await pete.take()).toMatchObject([
      control({ action: "supersede", messageId: "old", supersededBy: "new" }),
      { message: { id: "new", supersedes: "old" } },
    ]);
  });

  test("a refused message supersedes nothing", async ({ pia, pete }) => {
    await pia.send("pete", "old");
    await expectFailed(pia.send("pete", "new", { supersedes: "old", text: HUGE }), /1 MiB/);
    expect(await pete.take("message_control")).toEqual([]);
  });
});

describe.concurrent("held mail", () => {
  test("is reported as queued, also on a retry, and an ask is not held", async ({ pia, pete, connectPi }) => {
    await pete.leave();
    for (const _ of [1, 2]) await expectQueued(pia.send("pete", "m"));
    await expectFailed(pia.send("pete", "ask", ASK));
    await expectFailed(pia.send("nobody", "lost"), /not found/);
    expect(ids(await (await connectPi("pete", { sessionId: "new-id" })).take("message", 1))).toEqual(["m"]);
  });

  test("gets receipts, and can be cancelled after the handover", async ({ pia, pete, connectPi }) => {
    await pete.leave();
    await expectQueued(pia.send("pete", "m"));
    const back = await connectPi("pete");
    await back.take("message", 1);
    await back.tell({ type: "message_receipt", receipt: receipt("m") });
    expect(await pia.take()).toMatchObject([{ receipt: receipt("m") }]);
    await expectDelivered(pia.cancel("m"));
    expect(await back.take()).toEqual([control({ action: "cancel", messageId: "m" })]);
  });

  test("follows the id across a broker crash", async ({ sandbox, alice, connectPi }) => {
    await (await connectPi("pia")).leave();
    expect(await alice.send("pia-id", { text: "hi", messageId: "m" })).toMatchObject({ queued: true });
    await sandbox.replaceBroker();
    const back = await connectPi("renamed", { sessionId: "pia-id" });
    expect(ids(await back.take("message", 1))).toEqual(["m"]);
  });

  test("follows the id to another name and directory", async ({ alice, pia, connectPi }) => {
    await pia.tell({ type: "presence", name: "renamed" });
    await pia.leave();
    for (const to of ["pia-id", "renamed"]) {
      expect(await alice.send(to, { text: to, messageId: to })).toMatchObject({ queued: true });
    }
    const back = await connectPi("third name", { sessionId: "pia-id", cwd: "/elsewhere" });
    expect(ids(await back.take("message", 2))).toEqual(["pia-id", "renamed"]);
    expect(await (await connectPi("renamed")).take()).toEqual([]);
  });

  test("over 1 MiB waits for another client", async ({ alice, bob, connect, connectPi }) => {
    await bob.disconnect();
    for (const [messageId, text] of Object.entries({ before: "a", huge: HUGE, after: "b" })) {
      expect(await alice.send("bob", { text, messageId })).toMatchObject({ queued: true });
    }
    const pi = await connectPi("bob");
    expect(ids(await pi.take("message", 2))).toEqual(["before", "after"]);
    expect(await alice.send("bob", { text: HUGE })).toMatchObject({ delivered: false, code: "TOO_LARGE" });
    expect(await alice.send("bob", { text: "live" })).toEqual(DELIVERED);
    await pi.leave();
    expect(await (await connect("bob")).awaitMessages(1)).toMatchObject([{ body: { id: "huge" } }]);
  });

  test.extend({ config: { mailSeconds: 0.2 } })("that expires is reported in words", async ({ pia, pete }) => {
    await pete.leave();
    await expectQueued(pia.send("pete", "m"));
    const message = { replyTo: "m", content: { text: expect.stringContaining("pete") } };
    expect(await pia.take("message", 1)).toMatchObject([{ message }]);
  });
});

describe.concurrent("what other clients send is fitted", () => {
  const RECORD_EXTRAS = Object.keys(RECORD_FIELDS).filter((key) => !(key in registration("", { id: "", status: "" })));
  const filled = (keys, value) => Object.fromEntries(keys.map((key) => [key, value]));

  test.for([[null], [[1]], [{}]])("fields with %j go, live and held", async ([wrong], { sandbox, pia, connectPi }) => {
    const record = { ...filled(RECORD_EXTRAS, wrong), unknown: 1 };
    const fields = { text: "hi", ...filled(Object.keys(MESSAGE_EXTRAS), wrong) };
    const odd = await connectOld(sandbox, "odd", record);
    const watcher = await connectOld(sandbox, "watcher");
    await odd.updatePresenceAcked({ status: "idle" });
    await odd.send("pia", fields);
    const [{ from, message }] = await pia.take();
    expect(Object.keys(RECORD_FIELDS)).toEqual(expect.arrayContaining(Object.keys(from)));
    expect(message).toEqual({ id: expect.any(String), timestamp: expect.any(Number), content: { text: "hi" } });
    expect((await watcher.listSessions())[1]).toMatchObject(record);

    await pia.leave();
    await odd.send("pia", fields);
    expect(await (await connectPi("pia")).take("message", 1)).toMatchObject([{ from: { name: "odd" } }]);
  });

  test("fields with the right type stay", async ({ sandbox, pia }) => {
    const peer = await connectOld(sandbox, "peer", { contextPct: 3, tmuxPane: "%1", contextTokens: "many" });
    const content = { text: "\ud83d\0 漢字", attachments: [{ type: "file", name: "a", content: "b", language: "c" }] };
    await peer.send("pia", { ...content, senderSequence: 4, retryOf: "r", injectedAt: "now" });
    const message = { content, senderSequence: 4, retryOf: "r" };
    expect(await pia.take()).toMatchObject([{ from: { contextPct: 3, tmuxPane: "%1" }, message }]);
  });

  test("long strings are cut at 1 KiB, between characters", async ({ sandbox, pia }) => {
    const long = `a${"😀".repeat(2000)}`;
    const keys = ["name", "cwd", "model", "status", "tmuxPane"];
    const peer = await connectOld(sandbox, "", filled(keys, long));
    expect(await peer.send("pia", { text: "x".repeat(MiB / 2) })).toEqual(DELIVERED);
    const [{ session }, { from }] = await pia.take("");
    for (const record of [session, from, (await pia.list())[1]]) {
      for (const key of keys) {
        expect(record[key]).toMatch(/^a(😀){200,}…?$/u);
        expect(Buffer.byteLength(record[key])).toBeLessThanOrEqual(1024);
      }
    }
  });

  test("a listing ends at 1 MiB, and has the session that asked", async ({ sandbox, connectPi }) => {
    // Each of these characters takes six bytes in a frame.
    const fields = filled(["cwd", "model", "status", "tmuxPane", "endpointEpoch"], "\x01".repeat(1024));
    const crowd = numbered(40, "peer-");
    for (const name of crowd) await connectOld(sandbox, name, fields);
    const listed = names(await (await connectPi("pia", fields)).list());
    expect(listed.length).toBeGreaterThan(30);
    expect(listed).toEqual([...crowd.slice(0, listed.length - 1), "pia"]);
  });
});

describe.concurrent("a client without a sessionId", () => {
  test("gets only frames that both dialects know", async ({ pia, connectPi }) => {
    const bare = await connectPi("bare", BARE);
    expect(bare.sessionId).toMatch(UUID);
    await bare.send("pia", "m");
    await pia.tell({ type: "message_receipt", receipt: receipt("m") });
    await pia.send("bare", "old");
    await pia.send("bare", "new", { supersedes: "old" });
    await expectFailed(pia.cancel("new"));
    expect((await bare.take()).map(({ type }) => type)).toEqual(["message", "message"]);
  });

  test.for([
    ["message_receipt", (bare) => bare.tell({ type: "message_receipt", receipt: receipt("unknown") })],
    ["cancel_ask", (bare) => bare.tell({ type: "cancel_ask", messageId: "unknown" })],
    ["cancel_message", (bare) => expectFailed(bare.cancel("unknown"))],
  ])("counts as pi's once it has sent %s", async ([, reveal], { pia, connectPi }) => {
    const bare = await connectPi("bare", BARE);
    await reveal(bare);
    await pia.send("bare", "m");
    await expectDelivered(pia.cancel("m"));
    expect(await bare.take()).toMatchObject([{ message: { id: "m" } }, control({ action: "cancel", messageId: "m" })]);
    await expectFailed(pia.send("bare", "huge", { text: HUGE }), /1 MiB/);
    await pia.leave();
    await expectQueued(bare.send("pia", "held"));
  });

  test("can set pi's presence fields", async ({ connectPi }) => {
    const bare = await connectPi("bare", BARE);
    await bare.tell({ type: "presence", contextPct: 40, contextTokens: null });
    expect(await bare.list()).toMatchObject([{ contextPct: 40 }]);
  });
});
