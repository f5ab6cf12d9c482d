import { randomUUID } from "node:crypto";
import { expect } from "vitest";
import { eventually } from "./assertions.mjs";
import { MiB, registration } from "./records.mjs";
import { test as base } from "./sandbox.mjs";
import { dial } from "./wire.mjs";

const typed = (type, ...keys) => Object.fromEntries(keys.map((key) => [key, type]));

/** The fields that pi's client checks. It ends the connection over a wrong type, `null` included. */
export const RECORD_FIELDS = {
  ...typed("string", "id", "cwd", "model", "name", "status", "endpointEpoch", "tmuxPane"),
  ...typed("number", "pid", "startedAt", "lastActivity", "peerUid", "contextPct", "contextTokens", "contextWindow"),
  ...typed("boolean", "runtimeFallbackAlias", "trustedLocal"),
};
export const MESSAGE_EXTRAS = {
  ...typed("string", "supersedes", "retryOf"),
  ...typed("number", "senderSequence", "brokerReceivedAt", "brokerDeliveredAt", "receiverReceivedAt", "injectedAt"),
};
const MESSAGE_FIELDS = { ...MESSAGE_EXTRAS, id: "string", replyTo: "string", expectsReply: "boolean" };
const ANSWERS = ["registered", "error", "health_ok", "sessions", "delivered", "delivery_failed"];
const EVENTS = ["message", "message_receipt", "message_control", "session_joined", "session_left", "presence_update"];

function expectTypes(value, fields) {
  const wrong = Object.entries(fields).filter(([key, type]) => key in value && typeof value[key] !== type);
  expect(wrong).toEqual([]);
}

function expectAcceptable(frame) {
  expect([...ANSWERS, ...EVENTS]).toContain(frame.type);
  expect(Buffer.byteLength(JSON.stringify(frame))).toBeLessThanOrEqual(MiB);
  for (const record of [frame.from, frame.session, ...(frame.sessions ?? [])].filter(Boolean)) {
    expect(Object.keys(record)).toEqual(
      expect.arrayContaining(["id", "cwd", "model", "pid", "startedAt", "lastActivity"]),
    );
    expectTypes(record, RECORD_FIELDS);
  }
  if (frame.message) expectTypes(frame.message, MESSAGE_FIELDS);
}

/** Speaks pi-intercom's frames, one call at a time, and fails on any frame that pi's client would not accept. */
class PiClient {
  #events = [];

  constructor(wire) {
    this.wire = wire;
  }

  /** Sends a frame and resolves with its answer, or with `null` if the broker closes the connection. */
  call(frame) {
    this.wire.write(frame);
    return this.#answer();
  }

  async #answer() {
    for (let next = await this.wire.next(); next; next = await this.wire.next()) {
      expectAcceptable(next);
      if (ANSWERS.includes(next.type)) return next;
      this.#events.push(next);
    }
    return null;
  }

  /** Sends a frame that gets no answer, and waits until it has taken effect. */
  async tell(frame) {
    this.wire.write(frame);
    await this.list();
  }

  async list() {
    const answer = await this.call({ type: "list", requestId: randomUUID() });
    expect(answer?.type).toBe("sessions");
    return answer.sessions;
  }

  send(to, id, { text = id, ...fields } = {}) {
    return this.call({ type: "send", to, message: { id, timestamp: 100, ...fields, content: { text } } });
  }

  cancel(messageId) {
    return this.call({ type: "cancel_message", messageId });
  }

  /** Takes the events so far, and returns those whose type starts with `prefix`, once there are `count` of them. */
  async take(prefix = "message", count = 0) {
    const wanted = () => this.#events.filter(({ type }) => type.startsWith(prefix));
    await this.list();
    if (wanted().length < count) {
      await eventually(async () => {
        await this.list();
        expect(wanted().length).toBeGreaterThanOrEqual(count);
      });
    }
    const taken = wanted();
    this.#events = [];
    return taken;
  }

  async leave() {
    this.wire.write({ type: "unregister" });
    this.wire.socket.end();
    expect(await this.#answer()).toBe(null);
  }
}

export async function dialPi(sandbox) {
  return new PiClient(await dial(sandbox));
}

/** Registers with the id `NAME-id`, or with `sessionId`. An explicit `undefined` makes it a bare client. */
export async function connectPi(sandbox, name, options) {
  const { sessionId, ...fields } = { sessionId: `${name}-id`, ...options };
  const client = await dialPi(sandbox);
  const registered = await client.call({ type: "register", session: registration(name, fields), sessionId });
  expect(registered).toEqual({ type: "registered", sessionId: sessionId ?? expect.any(String) });
  client.sessionId = registered.sessionId;
  return client;
}

/** `test` with `connectPi`, and two sessions made by it: `pia` and then `pete`. */
export const test = base.extend({
  connectPi: ({ sandbox, broker: _ }, use) => use((name, options) => connectPi(sandbox, name, options)),
  pia: async ({ connectPi }, use) => use(await connectPi("pia")),
  pete: async ({ connectPi, pia: _ }, use) => use(await connectPi("pete")),
});
