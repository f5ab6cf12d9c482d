import { describe, expect } from "vitest";
import { notBefore, rejection } from "./support/assertions.mjs";
import { jsonError, start } from "./support/cli.mjs";
import { test } from "./support/sandbox.mjs";
import { connectBusy } from "./support/states.mjs";

describe.concurrent("waiting for a session", () => {
  test("ends when it is there, also across a broker crash", async ({ sandbox, connect, alice }) => {
    const waiting = alice.waitFor("Planner");
    const command = start(sandbox, ["wait", "planner", "--json"]);
    await connect("planner", { group: "other" });
    await sandbox.replaceBroker();
    const { sessionId: id } = await connect("planner");
    expect(await waiting).toMatchObject({ id, name: "planner" });
    const { code, stdout } = await command.exited;
    expect([code, JSON.parse(stdout)]).toMatchObject([0, { id }]);
  });

  test("to be idle ends only when it is between turns and has read its mail", async ({ sandbox, alice }) => {
    const busy = await connectBusy(sandbox, "busy");
    const wait = (timeoutMs) => alice.waitFor("busy", { idle: true, timeoutMs });
    await busy.client.updatePresenceAcked({ status: "tool:bash" });
    expect((await rejection(wait(500))).message).toContain("still busy");

    await alice.send("busy", { text: "more" });
    await busy.client.updatePresenceAcked({ status: "idle" });
    expect((await rejection(wait(500))).code).toBe("TIMEOUT");
    const waiting = wait();
    await busy.awaitQueued(1);
    busy.read();
    expect(await waiting).toMatchObject({ status: "idle" });
  });

  test("ends when its time is up, or it is given up", async ({ sandbox, alice }) => {
    const error = await notBefore(1000, () => jsonError(sandbox, ["wait", "nobody", "--timeout", "1s"]));
    expect(error).toEqual({ exit: 4, code: "TIMEOUT", message: '"nobody" is still not there' });
    const signal = AbortSignal.timeout(50);
    expect((await rejection(alice.waitFor("nobody", { signal }))).code).toBe("ABORTED");
  });

  test.for([[" "], [7], ["bob", { timeoutMs: -1 }], ["bob", { timeoutMs: "soon" }]])(
    "refuses %j",
    async (args, { alice }) => {
      expect((await rejection(alice.waitFor(...args))).code).toBe("INVALID_ARGUMENT");
    },
  );
});
