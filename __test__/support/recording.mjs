import { expect } from "vitest";
import { eventually } from "./assertions.mjs";
import { texts } from "./records.mjs";

const EVENTS = ["message", "session_joined", "session_left", "presence_update", "error", "disconnected"];

/** A subclass of `Client` that keeps the events it emits, as `[name, ...arguments]`. */
export function recording(Client) {
  return class extends Client {
    events = [];

    constructor(...args) {
      super(...args);
      for (const name of EVENTS) this.on(name, (...values) => this.events.push([name, ...values]));
    }

    eventsNamed(...names) {
      return this.events.filter(([name]) => names.includes(name));
    }

    /** Takes the events so far. The round trip comes back behind all that the broker has queued for this client. */
    async takeEvents() {
      await this.listSessions();
      return this.events.splice(0);
    }

    async takeMessages() {
      const events = await this.takeEvents();
      return events.filter(([name]) => name === "message").map(([, from, body, channel]) => ({ from, body, channel }));
    }

    async takeTexts() {
      return texts(await this.takeMessages());
    }

    /** Takes the messages once there are at least `count`, for those that the broker may not have queued yet. */
    async awaitMessages(count) {
      await eventually(() => expect(this.eventsNamed("message").length).toBeGreaterThanOrEqual(count));
      return this.takeMessages();
    }
  };
}
