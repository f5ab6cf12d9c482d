import { randomUUID } from "node:crypto";
import { EventEmitter } from "node:events";
import { expect } from "vitest";
import { refusal } from "./assertions.mjs";
import { recording } from "./recording.mjs";
import { registration } from "./records.mjs";
import { test } from "./sandbox.mjs";
import { dial } from "./wire.mjs";

/** Speaks only the frames of the extension's own client. A send's result has every field of the broker's answer. */
class OldClient extends EventEmitter {
  #wire;
  #answers = new Map();

  async connect(sandbox, session) {
    this.#wire = await dial(sandbox);
    this.#wire.write({ type: "register", session });
    const registered = await this.#wire.next();
    expect(registered).toEqual({ type: "registered", sessionId: expect.any(String) });
    this.sessionId = registered.sessionId;
    this.closed = this.#read();
  }

  disconnect() {
    this.#wire.write({ type: "unregister" });
    this.#wire.socket.end();
    return this.closed;
  }

  async listSessions() {
    return (await this.#request("requestId", { type: "list" })).sessions;
  }

  updatePresenceAcked(updates) {
    return this.#request("requestId", { type: "presence", ...updates });
  }

  async send(to, { text, attachments, messageId: id = randomUUID(), ...flags }) {
    const message = { id, timestamp: Date.now(), ...flags, content: { text, attachments } };
    const { type, messageId, attemptId: _, ...rest } = await this.#request("attemptId", { type: "send", to, message });
    return { id: messageId, delivered: type === "delivered", ...rest };
  }

  #request(idField, frame) {
    const id = randomUUID();
    this.#wire.write({ ...frame, [idField]: id });
    return new Promise((resolve) => this.#answers.set(id, resolve));
  }

  async #read() {
    for (let frame = await this.#wire.next(); frame; frame = await this.#wire.next()) {
      const { type } = frame;
      if (type === "message") this.emit(type, frame.from, frame.message, frame.channel);
      else if (["session_joined", "session_left", "presence_update"].includes(type)) {
        this.emit(type, frame.session ?? frame.sessionId);
      } else {
        expect(["sessions", "presence_ack", "delivered", "delivery_failed"]).toContain(type);
        this.#answers.get(frame.requestId ?? frame.attemptId)(frame);
      }
    }
  }
}

const RecordingOldClient = recording(OldClient);

export async function connectOld(sandbox, name, fields) {
  const client = new RecordingOldClient();
  await client.connect(sandbox, registration(name, fields));
  return client;
}

export const DELIVERED = { id: expect.any(String), delivered: true };
const HELD = /^(?=.*held)(?=.*\d|.*hour)(?=.*Do not send it again)/s;

function kind(name, test, refused, heldFields) {
  return { name, test, refused, held: { ...refused("QUEUED", HELD), ...heldFields } };
}

/** For each kind of client: a `test` whose sessions are of that kind, and the whole results that their sends get. */
export const OURS = kind("our client", test, (code, reason) => ({ ...DELIVERED, ...refusal(reason, code) }), {
  queued: true,
});
export const OLD = kind(
  "an old client",
  test.extend({ connect: ({ sandbox, broker: _ }, use) => use((name, fields) => connectOld(sandbox, name, fields)) }),
  (_, reason) => ({ ...DELIVERED, ...refusal(reason) }),
);
export const CLIENTS = [OURS, OLD];

/** Sends an ask the way the extension does, and checks that it went out. */
export async function sendAsk(client, to, text = "well?") {
  const result = await client.send(to, { text, expectsReply: true });
  expect(result).toEqual(DELIVERED);
  return result;
}

/** Sends every text in one tick. */
export function sendAll(client, to, texts) {
  return Promise.all(texts.map((text) => client.send(to, { text })));
}
