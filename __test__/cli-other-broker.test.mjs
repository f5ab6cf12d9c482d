import { randomUUID } from "node:crypto";
import { describe, expect } from "vitest";
import { eventually } from "./support/assertions.mjs";
import { answerAsks, intercom, json, listed, output, start } from "./support/cli.mjs";
import { names } from "./support/records.mjs";
import { test as base } from "./support/sandbox.mjs";
import { mockBroker } from "./support/wire.mjs";

/** Serves one connection as the extension's own broker does: a frame that it does not know closes the connection. */
async function serve(wire, sessions) {
  const id = randomUUID();
  for (let frame = await wire.next(); frame; frame = await wire.next()) {
    const { type, requestId, attemptId, to, message } = frame;
    const records = [...sessions.values()].map(({ record }) => record);
    if (type === "register") {
      sessions.set(id, { wire, record: { group: "default", ...frame.session, id } });
      wire.write({ type: "registered", sessionId: id });
    } else if (type === "list" && sessions.has(id)) {
      wire.write({ type: "sessions", requestId, sessions: records });
    } else if (type === "send" && sessions.has(id)) {
      const target = records.find((record) => [record.id, record.name].includes(to));
      sessions.get(target?.id)?.wire.write({ type: "message", from: sessions.get(id).record, message });
      const outcome = target ? { type: "delivered" } : { type: "delivery_failed", reason: "Session not found" };
      wire.write({ ...outcome, messageId: message.id, attemptId });
    } else break;
  }
  sessions.delete(id);
  wire.socket.destroy();
}

const test = base.extend({
  broker: async ({ sandbox }, use) => {
    const [{ accept }, sessions] = [await mockBroker(sandbox), new Map()];
    const next = () => accept().then((wire) => Promise.all([next(), serve(wire, sessions)]));
    next();
    await use(sessions);
  },
});

describe.concurrent("on the extension's own broker", () => {
  test("list, send and ask work", async ({ sandbox, alice }) => {
    answerAsks(alice);
    const record = { id: alice.sessionId, name: "alice", connected: true, heldMail: 0, waitsFor: [] };
    expect(await listed(sandbox)).toMatchObject([record]);
    expect(await json(sandbox, ["send", "alice", "one"])).toMatchObject([{ status: "delivered", confirmed: false }]);
    expect(await output(sandbox, ["ask", "alice", "two", "--as", "cron"])).toBe("two");
    expect(await alice.takeTexts()).toEqual(["one", "two"]);
    expect(await intercom(sandbox, ["send", "nobody", "hi"])).toMatchObject({ code: 3 });
  });

  test("listen answers", async ({ sandbox, alice }) => {
    start(sandbox, ["listen", "--as", "echo", "--exec", "cat"]);
    await eventually(async () => expect(names(await alice.listSessions())).toEqual(["alice", "echo"]));
    expect((await alice.ask("echo", { text: "hi" })).content.text).toBe("hi");
  });

  test("reply says that it needs ours", async ({ sandbox, alice }) => {
    const listener = start(sandbox, ["listen", "--as", "cron"]);
    await eventually(async () => expect(names(await alice.listSessions())).toEqual(["alice", "cron"]));
    const { id } = await alice.send("cron", { text: "well?", expectsReply: true });
    await eventually(() => expect(listener.printed.stdout).toContain("well?"));
    const stderr = expect.stringMatching(/broker/);
    expect(await intercom(sandbox, ["reply", id, "yes"])).toMatchObject({ code: 1, stdout: "", stderr });
  });

  test.for(["inbox --as cron", "list --all"])("%s says that it needs ours", async (line, { sandbox, broker: _ }) => {
    const stderr = expect.stringMatching(/broker/);
    expect(await intercom(sandbox, line.split(" "))).toMatchObject({ code: 1, stdout: "", stderr });
  });
});
