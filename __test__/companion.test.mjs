// The companion on a stand-in host. __test__/hosts/ has it on the real ones.
import { existsSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { describe, expect } from "vitest";
import { rejection } from "./support/assertions.mjs";
import { copyPackage, installHost, intercom, writeTree } from "./support/host.mjs";
import { test } from "./support/sandbox.mjs";
import { STOCK_REFUSAL, startStandIn } from "./support/stand-in-host.mjs";
import { expectStatus } from "./support/states.mjs";

describe("with the companion", () => {
  test("a message is read when it is in a model call, and not before", async ({ sandbox, alice }) => {
    const worker = await startStandIn(sandbox, "worker");
    worker.startTurn();
    const sent = await alice.send("worker", { text: "review this", confirm: true });
    expect(worker.callModel()).toBe("");
    worker.endTurn();
    await worker.client.listSessions();
    expect(await alice.status(sent.id)).toMatchObject({ state: "delivered" });
    expect(worker.callModel()).toBe("review this");
    await expectStatus(alice, sent, "read");
  });

  test("urgent mail comes once, after the last running tool, unless it is cancelled", async ({ sandbox, alice }) => {
    const worker = await startStandIn(sandbox, "worker");
    worker.startTurn();
    worker.fire("tool_execution_start");
    worker.fire("tool_execution_start");
    const cancelled = await alice.send("worker", { text: "deploy", priority: "urgent" });
    await alice.send("worker", { text: "later" });
    await alice.send("worker", { text: "STOP", priority: "urgent", confirm: true });
    worker.fire("tool_execution_end");
    expect(await alice.cancel(cancelled.id)).toMatchObject({ cancelled: true });
    worker.fire("tool_execution_end");
    expect(worker.callModel().match(/deploy|later|STOP/g)).toEqual(["STOP"]);
    worker.endTurn();
    expect(worker.callModel().match(/deploy|later|STOP/g)).toEqual(["STOP", "later"]);
  });

  test("fyi waits for the next turn", async ({ sandbox, alice }) => {
    const worker = await startStandIn(sandbox, "worker");
    await alice.send("worker", { text: "the build is green", priority: "fyi", confirm: true });
    expect(worker.callModel()).toBe("");
    worker.startTurn();
    expect(worker.callModel()).toContain("the build is green");
  });

  test("the model can ask after its message and cancel it", async ({ sandbox, alice }) => {
    const worker = await startStandIn(sandbox, "worker");
    await alice.disconnect();
    const { id } = await worker.client.send("alice", { text: "deploy" });
    expect(await worker.useTool({ action: "status" })).toBe(`${id} to alice: held "deploy"`);
    expect(await worker.useTool({ action: "cancel", id })).toMatch(/^Cancelled.*withdrawn/);
  });
});

test("without it, the refusal of a busy session with no UI fails an ask, and a note waits", async ({
  sandbox,
  alice,
  connect,
}) => {
  const worker = await startStandIn(sandbox, "worker", { hasUI: false, hasCompanion: false });
  worker.startTurn();
  const note = await alice.send("worker", { text: "a note" });
  const { reply } = await rejection(alice.ask("worker", { text: "well?" }));
  expect(reply.replyError).toBe(STOCK_REFUSAL);
  expect(await alice.status(reply.replyTo)).toMatchObject({ state: "failed", reason: STOCK_REFUSAL });
  await worker.client.disconnect();
  await expectStatus(alice, note, "held");
  expect(await (await connect("worker")).takeTexts()).toEqual(["a note"]);
  expect(await alice.takeTexts()).toEqual([]);
});

describe("its file", () => {
  const fileOf = (sandbox) => join(sandbox.agentDir, "extensions/intercom-native-atomic.js");

  test("does nothing once the package is gone", async ({ sandbox }) => {
    installHost(sandbox);
    const place = join(sandbox.home, "package");
    await intercom(sandbox, ["setup"], copyPackage(place));
    writeTree(sandbox.agentDir, { "package.json": '{"type":"module"}' });
    const script = `const { default: load } = await import(${JSON.stringify(pathToFileURL(fileOf(sandbox)))});
      load({ on: (event) => console.log(event) });`;
    const load = () => sandbox.start(process.execPath, ["--input-type=module", "-e", script]).exited;
    expect((await load()).stdout).toContain("resources_discover");
    rmSync(place, { recursive: true });
    expect(await load()).toMatchObject({ code: 0, stdout: "", stderr: "" });
  });

  test("is missed by doctor, and is not written over a user's", async ({ sandbox }) => {
    installHost(sandbox);
    await intercom(sandbox, ["setup"]);
    rmSync(fileOf(sandbox));
    expect((await intercom(sandbox, ["doctor"])).stdout).toMatch(/intercom-native-atomic\.js is missing/);
    writeTree(sandbox.agentDir, { "extensions/intercom-native-atomic.js": "mine" });
    expect((await intercom(sandbox, ["setup"])).stderr).toContain("setup did not write it");
    await intercom(sandbox, ["setup", "--undo"]);
    expect(readFileSync(fileOf(sandbox), "utf8")).toBe("mine");
  });

  test("is not added by --broker-only", async ({ sandbox }) => {
    installHost(sandbox);
    expect(await intercom(sandbox, ["setup", "--broker-only"])).toMatchObject({ code: 0 });
    expect(existsSync(fileOf(sandbox))).toBe(false);
  });
});
