// The companion on a stand-in host. __test__/hosts/ has it on the real ones.
import { existsSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { describe, expect } from "vitest";
import { eventually, rejection } from "./support/assertions.mjs";
import { answerAsks } from "./support/cli.mjs";
import { copyPackage, installHost, intercom, writeTree } from "./support/host.mjs";
import { connectPi } from "./support/pi.mjs";
import { IS_WINDOWS, test } from "./support/sandbox.mjs";
import { accompanyPi, STOCK_REFUSAL, startStandIn, startSubagent } from "./support/stand-in-host.mjs";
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

  test("held mail is not reported to the model as a failure, and a refusal is", async ({ sandbox, broker: _ }) => {
    const { client, fire } = await startStandIn(sandbox, "worker");
    async function sendTo(name) {
      const { id: messageId, delivered, reason } = await client.send(name, { text: "hi" });
      return fire("tool_result", { toolName: "intercom", content: [], details: { messageId, delivered, reason } });
    }
    const text = expect.stringMatching(/^Message accepted.*"human" is a person/);
    expect(await sendTo("human")).toEqual({ content: [{ type: "text", text }], isError: false });
    expect(await sendTo("nobody")).toBeUndefined();
  });

  test("the model can ask after its message and cancel it", async ({ sandbox, alice }) => {
    const worker = await startStandIn(sandbox, "worker");
    await alice.disconnect();
    const { id } = await worker.client.send("alice", { text: "deploy" });
    expect(await worker.useTool({ action: "status" })).toBe(`${id} to alice: held "deploy"`);
    expect(await worker.useTool({ action: "cancel", id })).toMatch(/^Cancelled.*withdrawn/);
  });
});

describe("intercom_team", () => {
  test("claims, lists and releases files, from the session's directory", async ({ sandbox, alice }) => {
    const { useTeamTool } = await startStandIn(sandbox, "worker");
    expect(await useTeamTool({ action: "claims" })).toBe("No file is claimed.");
    await useTeamTool({ action: "claim", paths: ["a.txt"], reason: "Sorting" });
    await useTeamTool({ action: "claim", paths: ["b.txt"] });
    const [first] = await alice.claims();
    const listed = { id: first.id, holder: "worker", paths: [join(sandbox.home, "a.txt")], reason: "Sorting" };
    expect(JSON.parse((await useTeamTool({ action: "claims" })).split("\n")[0])).toEqual(listed);
    await useTeamTool({ action: "release", id: first.id });
    expect(await alice.claims()).toMatchObject([{ paths: [join(sandbox.home, "b.txt")] }]);
    await useTeamTool({ action: "release", id: "" });
    expect(await alice.claims()).toEqual([]);
  });

  test("is refused another's files, or waits for them until it is interrupted", async ({ sandbox, alice }) => {
    const { useTeamTool } = await startStandIn(sandbox, "worker");
    await alice.claim("a.txt", { cwd: sandbox.home, reason: "Sorting" });
    const claim = { action: "claim", paths: ["a.txt"] };
    await expect(useTeamTool(claim)).rejects.toThrow(/claimed by "alice".*Sorting/);
    const interrupted = useTeamTool({ ...claim, waitSeconds: 600 }, AbortSignal.timeout(50));
    expect(await rejection(interrupted)).toMatchObject({ code: "ABORTED" });
    const waiting = useTeamTool({ ...claim, waitSeconds: 600 });
    await alice.release();
    expect(await waiting).toMatch(/^Claimed/);
    expect(await alice.claims()).toMatchObject([{ holder: { name: "worker" } }]);
  });

  test("asks everyone, and shows the model each reply once", async ({ sandbox, alice, bob }) => {
    const worker = await startStandIn(sandbox, "worker");
    answerAsks(alice, () => ({ text: "one\ntwo" }));
    bob.once("message", () => bob.disconnect());
    worker.startTurn();
    const lines = (await worker.useTeamTool({ action: "ask_all", text: "who pushed?" })).split("\n");
    expect(lines.map((line) => JSON.parse(line))).toEqual([
      { from: "alice", text: "one\ntwo" },
      { from: "bob", error: expect.stringMatching(/left|disconnected/) },
    ]);
    worker.endTurn();
    expect(worker.callModel()).toBe("");
  });

  test("joins a pool, whose job wakes the model, and leaves it", async ({ sandbox, alice }) => {
    const worker = await startStandIn(sandbox, "worker");
    await worker.useTeamTool({ action: "join_pool", name: "builders" });
    const first = await alice.send("builders", { text: "job-1" });
    await eventually(() => expect(worker.callModel()).toBe("job-1"));
    await worker.useTeamTool({ action: "join_pool" });
    const second = await alice.send("builders", { text: "job-2" });
    await expectStatus(alice, first, "read");
    await expectStatus(alice, second, "held");
  });

  test("waits until a session is idle", async ({ sandbox, connect }) => {
    const busy = await connect("busy", { status: "thinking" });
    const { useTeamTool } = await startStandIn(sandbox, "worker");
    await expect(useTeamTool({ action: "wait", name: "busy", waitSeconds: 0.05 })).rejects.toThrow("still busy");
    const waiting = useTeamTool({ action: "wait", name: "busy" });
    busy.updatePresence({ status: "idle" });
    expect(await waiting).toBe("It is idle.");
  });

  test.for([
    [{ action: "dance" }, /action must be one of claim/],
    [{ action: "claim" }, /path/],
    [{ action: "claim", paths: ["a"], waitSeconds: -1 }, /waitSeconds/],
    [{ action: "ask_all" }, /needs a text/],
    [{ action: "wait" }, /name/],
    [{ action: "join_pool", name: "human" }, /cannot be called "human"/],
  ])("says what is wrong with %j", async ([input, problem], { sandbox, broker: _ }) => {
    await expect((await startStandIn(sandbox, "worker")).useTeamTool(input)).rejects.toThrow(problem);
  });

  test("in pi, claims under the session's name, and offers nothing that sends", async ({ sandbox, alice }) => {
    const { useTeamTool, refusalOf } = accompanyPi(sandbox, (await connectPi(sandbox, "pia")).sessionId);
    await useTeamTool({ action: "claim", paths: ["own.txt"] });
    expect(await alice.claims()).toMatchObject([{ holder: { name: "pia" } }]);
    await alice.claim("other.txt", { cwd: sandbox.home });
    expect(await refusalOf("edit", { path: "own.txt" })).toBeUndefined();
    expect(await refusalOf("edit", { path: "other.txt" })).toContain('claimed by "alice"');
    await expect(useTeamTool({ action: "ask_all", text: "well?" })).rejects.toThrow("action must be one of");
  });
});

describe("an edit", () => {
  const patch = (...headings) => ({ input: headings.map((line) => `${line}\nreplace 1..1:\n+text`).join("\n") });

  test("of another's file is stopped, however the model names that", async ({ sandbox, alice }) => {
    const { refusalOf } = await startStandIn(sandbox, "worker");
    const path = join(sandbox.home, "my notes/[id].txt");
    await alice.claim("my notes/", { cwd: sandbox.home, reason: "Sorting" });
    const many = Array.from({ length: 300 }, (_, index) => `[free-${index}.txt#0A1B]`);
    for (const call of [
      ["write", { path }],
      ["write", { path: `${pathToFileURL(path)}` }],
      ["edit", { path: "@./my notes/[id].txt" }],
      ["edit", patch("[my notes/[id].txt#0a1B]")],
      ["edit", patch('["my notes/[id].txt"#0A1B]\r')],
      ["edit", patch(`[*** Update File: ${path}#0A1B]`)],
      ["edit", patch("[file://elsewhere/a#0A1B]", ...many, `[${path}#0A1B]`)],
    ]) {
      expect(await refusalOf(...call), JSON.stringify(call)).toMatch(/claimed by "alice".*Sorting/);
    }
    for (const call of [
      ["read", { path }],
      ["write", { path: "free.txt" }],
      ["write", {}],
      ["edit", { input: `[free.txt#0A1B]\ninsert head:\n+[${path}#0A1B]` }],
    ]) {
      expect(await refusalOf(...call), JSON.stringify(call)).toBeUndefined();
    }
  });

  test("goes ahead under the session's own claim, also in its subagent", async ({ sandbox, alice }) => {
    const worker = await startStandIn(sandbox, "worker");
    await worker.useTeamTool({ action: "claim", paths: ["own.txt"] });
    await alice.claim("other.txt", { cwd: sandbox.home });
    for (const { refusalOf } of [worker, await startSubagent(sandbox)]) {
      expect(await refusalOf("write", { path: "own.txt" })).toBeUndefined();
      expect(await refusalOf("write", { path: "other.txt" })).toContain('claimed by "alice"');
    }
  });

  test.skipIf(IS_WINDOWS)("goes ahead if the broker does not answer", async ({ sandbox, broker, alice }) => {
    const { refusalOf } = await startStandIn(sandbox, "worker");
    await alice.claim("a.txt", { cwd: sandbox.home });
    broker.kill("SIGSTOP");
    sandbox.defer(() => broker.kill("SIGCONT"));
    expect(await refusalOf("write", { path: "a.txt" })).toBeUndefined();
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
