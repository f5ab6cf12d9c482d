import { once } from "node:events";
import { IntercomClient } from "intercom-native";
import { describe, expect } from "vitest";
import { failure, notBefore, rejection } from "./support/assertions.mjs";
import { message, registration, session, UUID } from "./support/records.mjs";
import { test as base } from "./support/sandbox.mjs";
import { encode, mockBroker } from "./support/wire.mjs";

const test = base.extend({
  mock: async ({ sandbox }, use) => use(await mockBroker(sandbox)),
  link: async ({ mock }, use) => use(await mock.establish(undefined, undefined, "owner-token")),
});

const bob = session("bob-id", "bob");
const grant = { capability: "cap", supervisorSessionId: "alice-id", childName: "child" };
const sendM1 = (client) => client.send("bob", { text: "hi", messageId: "m1" });
const delivered = ({ message, attemptId }) => ({ type: "delivered", messageId: message.id, attemptId });

/** Every method that awaits an answer: how to call it, how a broker answers, and how long it waits. */
const REQUESTS = [
  {
    method: "listSessions",
    args: [],
    answer: ({ requestId }) => ({ type: "sessions", requestId, sessions: [bob] }),
    result: [bob],
    timeout: [5000, "List sessions timeout"],
  },
  ...["send", "sendToSupervisor"].map((method) => ({
    method,
    args: ["boss-id", { text: "hi", messageId: method }],
    answer: delivered,
    result: { id: method, delivered: true },
    timeout: [10_000, "Send timeout"],
  })),
  {
    method: "updatePresenceAcked",
    args: [{ group: "red" }],
    answer: ({ requestId }) => ({ type: "presence_ack", requestId, group: "red" }),
    result: "red",
    timeout: [5000, "Presence update timeout"],
  },
  {
    method: "authorizeSupervisorChild",
    args: ["child"],
    answer: ({ requestId }) => ({ type: "supervisor_authorized", requestId, ...grant }),
    result: grant,
    timeout: [5000, "Supervisor authorization timeout"],
  },
];

const callAll = (client) => REQUESTS.map(({ method, args }) => client[method](...args));
const failAll = async (client) => [...new Set(await Promise.all(callAll(client).map(failure)))];
const closed = (client) => new Promise((resolve) => client.once("disconnected", resolve));

/** Resolves once the client has handled `frames`, with the events that they caused. */
async function feed({ client, wire }, ...frames) {
  wire.write(...frames, { type: "session_left", sessionId: "marker" });
  await new Promise((resolve) => client.on("session_left", (id) => id === "marker" && resolve()));
  return client.events.splice(0).slice(0, -1);
}

describe("frames from the client", () => {
  test("register carries the session, the supervisor and the owner token", async ({ mock }) => {
    const supervisor = { capability: "cap", supervisorSessionId: "old-boss-id" };
    const { client, register } = await mock.establish(undefined, supervisor, "token");
    const session = registration("alice");
    expect(register).toMatchObject({ type: "register", session, supervisor, supervisorOwnerToken: "token" });
    expect([client.sessionId, client.supervisorSessionId]).toEqual(["alice-id", "boss-id"]);
  });

  test("they leave in call order, with no null for what is absent", async ({ link: { client, wire } }) => {
    client.updatePresence({ status: "busy" });
    const settled = Promise.allSettled([...callAll(client), client.listSessions("red"), client.disconnect()]);
    const requestId = expect.any(String);
    const send = (type, id) => ({
      type,
      to: "boss-id",
      attemptId: expect.any(String),
      message: { id, timestamp: expect.any(Number), content: { text: "hi" } },
    });
    for (const frame of [
      { type: "presence", status: "busy" },
      { type: "list", requestId },
      send("send", "send"),
      send("supervisor_send", "sendToSupervisor"),
      { type: "presence", group: "red", requestId },
      { type: "authorize_supervisor", childName: "child", requestId },
      { type: "list", group: "red", requestId },
      { type: "unregister" },
      null,
    ]) {
      expect(await wire.next()).toEqual(frame);
    }
    wire.socket.end();
    await settled;
  });

  test("equal concurrent sends share one frame", async ({ link: { client, wire } }) => {
    const sends = [sendM1(client), sendM1(client), client.send("bob", { text: "next" })];
    const frames = [await wire.next(), await wire.next()];
    expect(frames.map(({ message }) => message.id)).toEqual(["m1", expect.stringMatching(UUID)]);
    wire.write(...frames.map(delivered));
    expect(await Promise.all(sends)).toMatchObject(Array(3).fill({ delivered: true }));
  });
});

describe("frames from the broker", () => {
  test("answers find their requests in any order", async ({ link: { client, wire } }) => {
    const calls = callAll(client);
    const answers = [];
    for (const { answer } of REQUESTS) answers.unshift(answer(await wire.next()));
    wire.write(...answers);
    expect(await Promise.all(calls)).toStrictEqual(REQUESTS.map(({ result }) => result));
  });

  test("events fire in frame order, whatever unknown fields the frames have", async ({ link }) => {
    const events = await feed(
      link,
      { type: "session_joined", session: bob, future: 1 },
      { type: "message", from: bob, message: message("m1", { future: [null] }) },
      { type: "error", error: "a complaint" },
      { type: "presence_update", session: bob },
      { type: "message", from: bob, message: message("m2"), channel: "supervisor" },
      { type: "session_left", sessionId: bob.id },
    );
    expect(events).toStrictEqual([
      ["session_joined", bob],
      ["message", bob, message("m1", { future: [null] }), undefined],
      ["error", expect.objectContaining({ name: "Error", message: "a complaint" })],
      ["presence_update", bob],
      ["message", bob, message("m2"), "supervisor"],
      ["session_left", bob.id],
    ]);
    expect(link.client.isConnected()).toBe(true);
  });

  test("a frame may arrive a byte at a time", async ({ link: { client, wire } }) => {
    const left = once(client, "session_left");
    for (const byte of encode({ type: "session_left", sessionId: "😀" })) {
      await new Promise((resolve) => wire.socket.write(Buffer.of(byte), () => setImmediate(resolve)));
    }
    expect(await left).toEqual(["😀"]);
  });

  test("a message right behind registered is not lost", async ({ mock }) => {
    const link = await mock.begin();
    const incoming = { type: "message", from: bob, message: message("m1") };
    const events = await feed(link, { type: "registered", sessionId: "alice-id" }, incoming);
    await link.connecting;
    expect(events).toEqual([["message", bob, incoming.message, undefined]]);
  });

  test("presence_failed rejects with the broker's reason", async ({ link: { client, wire } }) => {
    const update = client.updatePresenceAcked({ group: "red" });
    wire.write({ type: "presence_failed", requestId: (await wire.next()).requestId, reason: "Not today" });
    expect(await failure(update)).toBe("Not today");
  });

  test("an ack without attemptId counts only for the first use of an id", async ({ link: { client, wire } }) => {
    const bareRefusal = { type: "delivery_failed", messageId: "m1", reason: "Session not found" };
    const first = sendM1(client);
    const firstFrame = await wire.next();
    wire.write(bareRefusal);
    expect(await first).toMatchObject({ id: "m1", delivered: false, reason: "Session not found" });

    const retry = sendM1(client);
    wire.write(bareRefusal, { ...bareRefusal, attemptId: firstFrame.attemptId }, delivered(await wire.next()));
    expect(await retry).toEqual({ id: "m1", delivered: true });
  });
});

describe("frames from a newer broker", () => {
  test("one of an unknown type is skipped, also before registered", async ({ mock }) => {
    const link = await mock.begin();
    const events = await feed(
      link,
      { type: "novelty" },
      { type: "registered", sessionId: "alice-id" },
      { type: "peer_rebound", message: 7, from: null },
      { type: "receipt" },
      { type: "session_joined", session: bob },
    );
    await link.connecting;
    expect(events).toEqual([["session_joined", bob]]);
    expect(link.client.isConnected()).toBe(true);
  });

  test("queued says that the message is held", async ({ link: { client, wire } }) => {
    const result = sendM1(client);
    wire.write({ ...delivered(await wire.next()), type: "queued", target: "bob", position: 1 });
    const reason = expect.stringMatching(/"bob".*held.*Do not send it again/);
    expect(await result).toEqual({ id: "m1", delivered: false, queued: true, code: "QUEUED", reason });
  });

  test("peer_disconnected ends the ask", async ({ link: { client, wire } }) => {
    const ended = rejection(client.ask("bob", { text: "well?" }));
    const [, ask] = [await wire.next(), await wire.next()];
    const left = { type: "peer_disconnected", replyTo: ask.message.id, peerSessionId: bob.id, peerName: "bob" };
    wire.write(delivered(ask), left);
    expect(await ended).toMatchObject({ code: "RECIPIENT_LEFT", message: 'Session "bob" left before it answered' });
    expect(client.isConnected()).toBe(true);
  });
});

describe("a failed registration", () => {
  test.for([
    ["a refusal", [{ type: "registration_failed", reason: "No room" }], /^No room$/],
    ["a close", [], /^Connection closed before registration$/],
    ["an early event", [{ type: "session_left", sessionId: "x" }], /^Intercom protocol error: /],
    ["a null supervisor", [{ type: "registered", sessionId: "x", supervisorSessionId: null }], /^Intercom protocol/],
  ])("%s rejects connect, emits nothing and allows another try", async ([, frames, text], { mock }) => {
    const { client, connecting, wire } = await mock.begin();
    wire.write(...frames);
    wire.socket.end();
    expect(await failure(connecting)).toMatch(text);
    expect(client.sessionId).toBeNull();
    await mock.establish(client);
    expect(client.events).toEqual([]);
  });
});

describe("the end of a connection", () => {
  test("a close rejects what is pending and emits one disconnected", async ({ mock, link: { client, wire } }) => {
    const pending = failAll(client);
    for (const _ of REQUESTS) await wire.next();
    wire.write({ type: "session_left", sessionId: "last" });
    wire.socket.end();
    expect(await pending).toEqual(["Client disconnected"]);
    expect(await failAll(client)).toEqual(["Not connected"]);
    await mock.establish(client);
    expect(client.events).toMatchObject([
      ["session_left", "last"],
      ["disconnected", { message: "Client disconnected" }],
    ]);
  });

  test("the ids are cleared between error and disconnected", async ({ link: { client, wire } }) => {
    const seen = [];
    for (const event of ["error", "disconnected"]) {
      client.on(event, (error) => seen.push([event, error.message, client.sessionId, client.supervisorSessionId]));
    }
    const pending = rejection(client.listSessions());
    wire.write({ type: "session_left" });
    await closed(client);
    const { message } = await pending;
    expect(seen).toEqual([
      ["error", message, "alice-id", "boss-id"],
      ["disconnected", message, null, null],
    ]);
  });

  test.for([
    ["bad JSON", "{"],
    ["an empty payload", ""],
    ["an array", []],
    ["no type", {}],
    ["a second registered", { type: "registered", sessionId: "again" }],
    ["a missing field", { type: "session_left" }],
    ["a null name", { type: "session_joined", session: { ...bob, name: null } }],
    ["one bad session in a list", { type: "sessions", requestId: "x", sessions: [bob, {}] }],
    ["a null replyError", { type: "message", from: bob, message: message("m1", { replyError: null }) }],
    ["an unknown channel", { type: "message", from: bob, message: message("m1"), channel: "side" }],
    ["a null attemptId", { type: "delivered", messageId: "m1", attemptId: null }],
  ])("%s is a protocol error that ends the link there", async ([, frame], { link: { client, wire } }) => {
    wire.write({ type: "session_left", sessionId: "before" }, frame, { type: "session_left", sessionId: "after" });
    await closed(client);
    const error = { message: expect.stringMatching(/^Intercom protocol error: ./) };
    expect(client.events).toMatchObject([
      ["session_left", "before"],
      ["error", error],
      ["disconnected", error],
    ]);
    expect(await wire.next()).toBeNull();
  });

  test("with no error listener, disconnected alone reports the error", async ({ mock }) => {
    const { client, wire } = await mock.establish(new IntercomClient());
    wire.write({ type: "error", error: "a complaint" }, { type: "session_left" });
    expect((await closed(client)).message).toMatch(/^Intercom protocol error: .*session_left/);
  });

  test("a disconnected listener may connect again", async ({ mock, link: { client, wire } }) => {
    const again = new Promise((resolve) => client.once("disconnected", () => resolve(mock.establish(client))));
    wire.socket.end();
    await again;
    expect(client.isConnected()).toBe(true);
  });

  test("requests are rejected before, during and after disconnect()", async ({ link: { client, wire } }) => {
    const pending = failAll(client);
    const closing = [client.disconnect(), client.disconnect()];
    expect(client.updatePresence({ status: "late" })).toBe(false);
    expect(await failAll(client)).toEqual(["Client disconnecting"]);
    expect(await pending).toEqual(["Client disconnected"]);
    wire.socket.end();
    await Promise.all(closing);
    expect(await failAll(client)).toEqual(["Not connected"]);
    expect(client.updatePresence({ status: "late" })).toBe(false);
    expect(client.events).toEqual([]);
  });
});

describe.concurrent("a silent broker", () => {
  test("connect gives up after 10 s and hangs up", async ({ mock }) => {
    const wire = await notBefore(10_000, async () => {
      const { connecting, wire } = await mock.begin();
      expect(await failure(connecting)).toBe("Connection timeout");
      return wire;
    });
    expect(await wire.next()).toBeNull();
  });

  test.for(REQUESTS)("$method times out, ignores the late answer and works again", async (request, { link }) => {
    const { client, wire } = link;
    const call = () => client[request.method](...request.args);
    const [limitMs, text] = request.timeout;
    expect(await notBefore(limitMs, () => failure(call()))).toBe(text);

    let settled = false;
    const retry = call().finally(() => {
      settled = true;
    });
    expect(await feed(link, request.answer(await wire.next()))).toEqual([]);
    await new Promise(setImmediate);
    expect(settled).toBe(false);
    wire.write(request.answer(await wire.next()));
    expect(await retry).toEqual(request.result);
  });

  test("disconnect forces the close after 2 s", async ({ link: { client } }) => {
    await notBefore(2000, () => client.disconnect());
    expect(client.sessionId).toBeNull();
    expect(client.events).toEqual([]);
  });
});
