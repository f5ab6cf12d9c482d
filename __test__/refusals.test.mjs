// What the broker says about a frame that costs its connection.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { spawnBrokerIfNeeded } from "intercom-native";
import { describe, expect } from "vitest";
import { eventually } from "./support/assertions.mjs";
import { registration } from "./support/records.mjs";
import { test as base } from "./support/sandbox.mjs";
import { dial, dialAs } from "./support/wire.mjs";

const test = base.extend({
  /** Starts a broker that writes to its log, and gives a function that waits for a text there. */
  expectLogged: async ({ sandbox }, use) => {
    await spawnBrokerIfNeeded();
    await use((text) => eventually(() => expect(readFileSync(sandbox.logPath, "utf8")).toContain(text)));
  },
});

const register = (fields, rest) => ({ type: "register", session: registration("raw", fields), ...rest });

describe("a malformed registration", () => {
  test.for([
    ["session.cwd must be a string", register({ cwd: undefined })],
    ["session.model must be a string", register({ model: 7 })],
    ["session.pid must be a number", register({ pid: "1" })],
    ["session.startedAt must be a number", register({ startedAt: undefined })],
    ["session.lastActivity must be a number", register({ lastActivity: null })],
    ["session.name must be a string, or left out", register({ name: null })],
    ["session.status must be a string, or left out", register({ status: {} })],
    ["session.group must be a string, or left out", register({ group: 1 })],
    ["session must be an object", { type: "register" }],
    [
      "supervisorOwnerToken must be a string that is not empty, or left out",
      register({}, { supervisorOwnerToken: "" }),
    ],
  ])("names the field: %s", async ([problem, frame], { sandbox, expectLogged }) => {
    const reason = `Invalid register message: ${problem}`;
    const old = await dial(sandbox);
    old.write(frame);
    expect(await old.next()).toBeNull();
    await expectLogged(reason);

    const native = await dial(sandbox);
    native.write({ ...frame, native: {} });
    expect([await native.next(), await native.next()]).toEqual([{ type: "registration_failed", reason }, null]);

    const raw = await dial({
      socketPath: join(sandbox.intercomDir, "native.sock"),
      defer: (end) => sandbox.defer(end),
    });
    raw.write(frame);
    expect([await raw.next(), await raw.next()]).toEqual([{ type: "registration_failed", reason }, null]);
  });
});

describe("the log", () => {
  test.for([
    ["an unknown type", { type: "teleport" }, 'Unknown client message type "teleport"'],
    ["another client's frame", { type: "ping" }, 'Received "ping" from a client of another kind'],
    ["a malformed frame", { type: "list" }, "Invalid list message"],
    ["a type with control characters", { type: "a\n\x1b[2J\u202e" }, String.raw`"a\n\u{1b}[2J\u{202e}"`],
    ["a long type", { type: "x".repeat(100_000) }, `"${"x".repeat(64)}…"`],
  ])("has the type of %s, as one short line", async ([, frame, text], { sandbox, expectLogged }) => {
    const wire = await dialAs(sandbox, "raw");
    wire.write(frame);
    expect(await wire.next()).toBeNull();
    await expectLogged(text);
  });

  test("has the type of a frame that comes before register", async ({ sandbox, expectLogged }) => {
    const wire = await dial(sandbox);
    wire.write({ type: "list", requestId: "1" });
    expect(await wire.next()).toBeNull();
    await expectLogged('Received "list" before register');
  });
});
