import { EventEmitter, once } from "node:events";
import { IntercomClient } from "intercom-native";
import { describe, expect } from "vitest";
import { failure, refusal, rejection, thrown } from "./support/assertions.mjs";
import { answerAsks } from "./support/cli.mjs";
import { names, registration, UUID } from "./support/records.mjs";
import { test } from "./support/sandbox.mjs";

const state = (client) => [client.isConnected(), client.sessionId, client.supervisorSessionId];

describe("connecting", () => {
  test("a new client is an idle EventEmitter", async () => {
    const client = new IntercomClient();
    expect(client).toBeInstanceOf(EventEmitter);
    expect(state(client)).toEqual([false, null, null]);
    await expect(client.disconnect()).resolves.toBeUndefined();
  });

  test("the id is set when connect resolves", ({ alice }) => {
    expect(state(alice)).toEqual([true, expect.stringMatching(UUID), null]);
  });

  test("a second connect is rejected, during and after the first", async ({ sandbox, broker: _ }) => {
    const client = sandbox.client();
    const first = client.connect(registration("first"));
    expect(await failure(client.connect(registration("during")))).toBe("Already connected");
    await first;
    expect(await failure(client.connect(registration("after")))).toBe("Already connected");
    expect(names(await client.listSessions())).toEqual(["first"]);
  });

  test("no socket is ENOENT, and the client can try again", async ({ sandbox }) => {
    const client = sandbox.client();
    expect(await rejection(client.connect(registration("alice")))).toMatchObject({ code: "ENOENT" });
    expect(client.events).toEqual([]);
    await sandbox.startBroker();
    await client.connect(registration("alice"));
    expect(client.isConnected()).toBe(true);
  });

  test("a dead broker's socket is ECONNREFUSED", async ({ sandbox, broker }) => {
    broker.kill("SIGKILL");
    await broker.exited;
    expect(await rejection(sandbox.connect("alice"))).toMatchObject({ code: "ECONNREFUSED" });
  });

  test("disconnect takes effect at once, tells the group and emits nothing", async ({ alice, bob }) => {
    const { sessionId } = bob;
    const left = once(alice, "session_left");
    const closing = bob.disconnect();
    expect(bob.isConnected()).toBe(false);
    await closing;
    expect(state(bob)).toEqual([false, null, null]);
    expect(bob.events).toEqual([]);
    expect(await left).toEqual([sessionId]);
  });

  test("a send made just before disconnect still arrives", async ({ alice, bob }) => {
    const arrival = once(bob, "message");
    await Promise.allSettled([alice.send("bob", { text: "last words" }), alice.disconnect()]);
    expect((await arrival)[1].content.text).toBe("last words");
  });

  test("one object connects again and again, each time under a new id", async ({ alice, bob }) => {
    const ids = new Set([bob.sessionId]);
    for (const name of ["second", "third"]) {
      await bob.disconnect();
      await bob.connect(registration(name));
      ids.add(bob.sessionId);
      await alice.send(name, { text: name });
      expect(await bob.takeTexts()).toEqual([name]);
    }
    expect(ids.size).toBe(3);
  });
});

describe("listing", () => {
  test("sessions come in order of registration, with no field added or lost", async ({ alice, connect }) => {
    const fields = { status: "", pid: 1.5, startedAt: 2 ** 53, custom: { list: [1, null, "\ud83d"] } };
    const unnamed = await connect(undefined, fields);
    const { name: _, ...unnamedFields } = registration(undefined, fields);
    expect(await alice.listSessions()).toStrictEqual([
      { ...registration("alice"), id: alice.sessionId, group: "default" },
      { ...unnamedFields, id: unnamed.sessionId, group: "default" },
    ]);
  });

  test("a session sees its own group and may peek at another", async ({ alice, connect }) => {
    const red = await connect("red-one", { group: " red " });
    expect(names(await red.listSessions())).toEqual(["red-one"]);
    expect(names(await red.listSessions(""))).toEqual(["alice"]);
    expect(await alice.listSessions("red")).toMatchObject([{ name: "red-one", group: "red" }]);
    expect(await alice.listSessions("nobody")).toEqual([]);
    expect(await alice.takeEvents()).toEqual([]);
  });
});

describe("sending", () => {
  test("a plain message has an id, a time and no optional field", async ({ alice, bob }) => {
    const before = Date.now();
    const result = await alice.send("bob", { text: "hello" });
    expect(result).toStrictEqual({ id: expect.stringMatching(UUID), delivered: true });

    const [received] = await bob.takeMessages();
    expect(received).toStrictEqual({
      from: (await bob.listSessions())[0],
      body: { id: result.id, timestamp: expect.any(Number), content: { text: "hello" } },
      channel: undefined,
    });
    expect(received.body.timestamp).toBeGreaterThanOrEqual(before);
    expect(received.body.timestamp).toBeLessThanOrEqual(Date.now());
  });

  test("every option arrives, with the source given to connect", async ({ alice, connect }) => {
    const source = { subagentRunId: "run-1", subagentAgent: "scout", subagentIndex: 0 };
    const child = await connect("child", { source });
    const flags = { replyTo: "ask-1", expectsReply: false, replyError: "" };
    const attachments = [
      { type: "snippet", name: "a.rs", content: "fn a() {}", language: "rust" },
      { type: "file", name: "b", content: "", custom: [1] },
    ];
    await child.send("alice", { text: "", attachments, messageId: "m1", ...flags });
    const [{ body }] = await alice.takeMessages();
    const content = { text: "", attachments };
    expect(body).toStrictEqual({ id: "m1", timestamp: expect.any(Number), source, content, ...flags });
  });

  test("an ask is answered with a replyError", async ({ alice, bob }) => {
    answerAsks(bob, () => ({ text: "no", replyError: "out of time" }));
    const [[from, reply], ask] = await Promise.all([
      once(alice, "message"),
      alice.send("bob", { text: "ready?", expectsReply: true }),
    ]);
    expect(from.id).toBe(bob.sessionId);
    expect(reply).toMatchObject({ replyTo: ask.id, replyError: "out of time" });
    expect(await bob.takeMessages()).toMatchObject([{ body: { expectsReply: true } }]);
  });

  test.for([
    ["unpaired surrogates", "\ude00 cut \ud83d"],
    ["control characters", 'a\0\n\u2028"\\z'],
    ["many scripts", "ÄΩ漢字😀"],
  ])("%s survive in a name, an id and a text", async ([, text], { alice, connect }) => {
    const peer = await connect(text);
    expect(await alice.send(text, { text, messageId: text })).toEqual({ id: text, delivered: true });
    expect(await peer.takeMessages()).toMatchObject([{ body: { id: text, content: { text } } }]);
    expect(names(await alice.listSessions())).toEqual(["alice", text]);
  });

  test("an id, an id prefix and a name in any case all reach a session", async ({ alice, bob }) => {
    const targets = [bob.sessionId, bob.sessionId.slice(0, 8), " BOB "];
    for (const to of targets) await alice.send(to, { text: to });
    expect(await bob.takeTexts()).toEqual(targets);
  });

  test.for([
    ["nobody", "NOT_FOUND", "Session not found"],
    [" ", "NOT_FOUND", "Session not found"],
    ["alice", "SELF", "Cannot message the current session"],
    ["Twin", "AMBIGUOUS", /^Multiple sessions named "Twin" are connected\. Use the session ID instead\./],
  ])("a send to %j resolves as refused with %s", async ([to, code, reason], { alice, connect }) => {
    await Promise.all([connect("twin"), connect("twin")]);
    expect(await alice.send(to, { text: "hi", messageId: "m1" })).toEqual({ id: "m1", ...refusal(reason, code) });
  });

  test.for([
    [1, { text: "hi" }],
    ["bob", { text: 1 }],
    ["bob", { text: "hi", replyError: null }],
    ["bob", { text: "hi", attachments: [{ type: "image", name: "a", content: "b" }] }],
  ])("send(%j, %j) is an invalid message", async ([to, options], { alice, bob }) => {
    expect(await alice.send(to, options)).toMatchObject(refusal("Invalid message format", "INVALID_ARGUMENT"));
    await alice.send("bob", { text: "valid" });
    expect(await bob.takeTexts()).toEqual(["valid"]);
  });

  test("another group is out of reach", async ({ alice, connect }) => {
    const red = await connect("red-one", { group: "red" });
    expect(await alice.send("red-one", { text: "hi" })).toMatchObject(refusal("Session not found"));
    expect(await alice.send(red.sessionId, { text: "hi" })).toMatchObject(
      refusal("Target session is in a different intercom group", "OTHER_GROUP"),
    );
    expect(await red.takeEvents()).toEqual([]);
  });

  test("a message id is delivered once", async ({ alice, bob }) => {
    const send = (text) => alice.send("bob", { text, messageId: "m1" });
    expect([await send("once"), await send("once")]).toEqual(Array(2).fill({ id: "m1", delivered: true }));
    expect(await send("other")).toMatchObject(
      refusal("Intercom message ID 'm1' was already delivered with a different target or payload", "ID_CONFLICT"),
    );
    expect(await bob.takeTexts()).toEqual(["once"]);
  });

  test("concurrent sends with one id share a promise if equal, and are rejected if not", async ({ alice, bob }) => {
    const options = { text: "once", messageId: "m1" };
    const first = alice.send("bob", options);
    expect(alice.send("bob", { ...options, attachments: [], expectsReply: false })).toBe(first);
    const conflicts = [
      alice.send("BOB", options),
      ...[{ text: "other" }, { replyTo: "x" }, { replyError: "x" }, { expectsReply: true }].map((change) =>
        alice.send("bob", { ...options, ...change }),
      ),
    ];
    expect(await Promise.all(conflicts.map(failure))).toEqual(
      Array(5).fill("Intercom message ID 'm1' is already pending with a different target or payload"),
    );
    expect(await first).toEqual({ id: "m1", delivered: true });
    expect(await bob.takeTexts()).toEqual(["once"]);
  });

  test("calls take effect in call order, across methods", async ({ alice, bob }) => {
    const steps = Array.from({ length: 200 }, (_, step) => `step-${step}`);
    const results = await Promise.all(
      steps.map((name) => {
        alice.updatePresence({ name });
        return Promise.all([alice.listSessions(), alice.send("bob", { text: name })]);
      }),
    );
    expect(results.map(([sessions]) => sessions[0].name)).toEqual(steps);
    expect((await bob.takeEvents()).map(([event, from, body]) => [event, from.name, body?.content.text])).toEqual(
      steps.flatMap((name) => [
        ["presence_update", name, undefined],
        ["message", name, name],
      ]),
    );
  });
});

describe("presence", () => {
  test("an update reaches the others and stamps lastActivity", async ({ alice, bob }) => {
    const before = Date.now();
    const updates = { name: "alicia", status: "thinking", model: "other-model" };
    expect(alice.updatePresence(updates)).toBe(true);
    const [[updated]] = await Promise.all([once(bob, "presence_update"), alice.listSessions()]);
    expect(updated).toMatchObject({ id: alice.sessionId, ...updates });
    expect(updated.lastActivity).toBeGreaterThanOrEqual(before);
  });

  test("an undefined field is left as it was", async ({ alice }) => {
    expect(await alice.updatePresenceAcked({ name: undefined, status: "busy" })).toBe("default");
    expect(await alice.listSessions()).toMatchObject([{ name: "alice", status: "busy" }]);
  });

  test("changing group leaves the old one and joins the new", async ({ alice, bob, connect }) => {
    const red = await connect("red-one", { group: "red" });
    expect(await alice.updatePresenceAcked({ group: " red " })).toBe("red");
    expect(await bob.takeEvents()).toEqual([["session_left", alice.sessionId]]);
    expect(await red.takeEvents()).toMatchObject([["session_joined", { id: alice.sessionId, group: "red" }]]);
  });

  test.for([
    [{ group: 1 }, "Invalid presence group"],
    [{ group: " " }, "Invalid presence group: A non-empty intercom group name is required"],
    [{ group: " Auto " }, 'Invalid presence group: Intercom group name "Auto" is reserved; choose another name'],
    [{ name: null }, "Invalid presence name"],
    [{ status: 1, name: "renamed" }, "Invalid presence status"],
    [{ model: {} }, "Invalid presence model"],
  ])("%j is refused whole and keeps the link", async ([updates, reason], { alice }) => {
    const before = await alice.listSessions();
    expect(thrown(() => alice.updatePresence(updates)).message).toBe(reason);
    expect(await failure(alice.updatePresenceAcked(updates))).toBe(reason);
    expect(await alice.listSessions()).toEqual(before);
  });
});
