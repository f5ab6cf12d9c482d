import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect } from "vitest";
import { eventually } from "./support/assertions.mjs";
import { projectPath, RUNTIMES, test } from "./support/sandbox.mjs";
import { mockBroker } from "./support/wire.mjs";

const declarations = readFileSync(projectPath("index.d.ts"), "utf8");
const declared = (kinds) => declarations.match(new RegExp(`(?<=^export (${kinds}) )\\w+`, "gm")).sort();

describe.for(Object.keys(RUNTIMES))("in a %s process", (runtime) => {
  test.for(["import.mjs", "require.cjs"])("%s finds exactly what index.d.ts declares", async (name, { sandbox }) => {
    const names = declared("class|function|const");
    expect(await sandbox.runFixture(name, { runtime })).toEqual({ names, group: "red" });
  });

  test("a connection keeps the process alive until disconnect()", async ({ sandbox, broker: _ }) => {
    const steps = await sandbox.runFixture("lifetime.mjs", { runtime, args: ["disconnect"] });
    expect(steps).toEqual(["connected", "disconnected"]);
  });

  test.for(["exit", "block"])("sends go out when the same tick goes on to %s", async (end, { sandbox, alice }) => {
    const texts = [];
    alice.on("message", (_, message) => texts.push(message.content.text));
    const done = sandbox.runFixture("burst.mjs", { runtime, args: [end] });
    await eventually(() => expect(texts).toEqual(["one", "two", "three"]));
    writeFileSync(join(sandbox.home, "released"), "");
    await done;
  });

  test("a failed connect lets the process end", async ({ sandbox }) => {
    expect(await sandbox.runFixture("lifetime.mjs", { runtime })).toEqual(["ENOENT"]);
  });

  test("a lost connection lets the process end", async ({ sandbox }) => {
    const mock = await mockBroker(sandbox);
    const steps = sandbox.runFixture("lifetime.mjs", { runtime });
    const wire = await mock.accept();
    await wire.next();
    wire.write({ type: "registered", sessionId: "tenant-id" });
    wire.socket.end();
    expect((await steps).sort()).toEqual(["connected", "lost"]);
  });

  test("a throwing listener is an uncaught exception and costs nothing else", async ({ sandbox, broker: _ }) => {
    expect(await sandbox.runFixture("throwing-listener.mjs", { runtime })).toEqual({
      uncaught: ["uncaughtException: one", "uncaughtException: two"],
      received: ["one", "two", "three"],
      events: [],
      listed: ["alice", "bob"],
    });
  });

  test("a terminated worker leaves no ghost session", async ({ sandbox, broker: _ }) => {
    const listings = await sandbox.runFixture("worker.mjs", { runtime });
    expect(listings).toEqual([["main", "idle"], ["main"], ["main", "busy"], ["main"]]);
  });

  test("connecting straight after kill -9 throws nothing uncaught", async ({ sandbox }) => {
    expect(await sandbox.runFixture("killed-broker.mjs", { runtime, args: ["20"] })).toBe(20);
  });

  test("no argument of the wrong type ends the process or the connection", async ({ sandbox, broker: _ }) => {
    const { tried, faults } = await sandbox.runFixture("wrong-types.mjs", { runtime });
    expect(faults).toEqual([]);
    expect(declared("class|function").filter((name) => !tried.includes(name))).toEqual([]);
  });
});

test("the example gets its answer", async ({ sandbox }) => {
  const exit = await sandbox.start(RUNTIMES.Node, [projectPath("examples/ask.mjs")]).exited;
  expect(exit).toMatchObject({ code: 0, stdout: expect.stringContaining("worker answered"), stderr: "" });
});
