// HOST_PI starts pi. HOST_PI_EXTENSION is the index.ts of pi-intercom 0.11.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect } from "vitest";
import { converse, prepareHost } from "../support/agents.mjs";
import { intercom } from "../support/cli.mjs";
import { sendAll } from "../support/clients.mjs";
import { test as base } from "../support/sandbox.mjs";
import { expectStatus } from "../support/states.mjs";

const { HOST_PI: command, HOST_PI_EXTENSION: extension } = process.env;

const test = base.extend({
  host: async ({ sandbox, broker: _ }, use) =>
    use(await prepareHost(sandbox, { command, flags: ["--extension", extension], setup: ["--pi"] })),
  worker: async ({ host }, use) => use(await host.open("worker")),
});

describe.runIf(command)("pi", () => {
  test("says when its model has read, and never shows what was taken back", async ({ sandbox, alice, worker }) => {
    const endTool = await worker.runTool(await worker.prompt());
    expect(await intercom(sandbox, ["ask", "worker", "deploy", "--timeout", "1s"])).toMatchObject({ code: 4 });
    const [cancelled, kept] = await sendAll(alice, "worker", ["drop the table", "review this"]);
    expect(await alice.cancel(cancelled.id)).toMatchObject({ cancelled: true });
    expect(await alice.status(kept.id)).toMatchObject({ state: "delivered" });

    let call = await endTool();
    while (!call.text.includes("review this")) {
      call.say();
      call = await worker.nextCall();
    }
    expect(call.text).not.toMatch(/deploy|drop the table/);
    await expectStatus(alice, kept, "read");
  });

  test("leaves unread mail to its successor when it is killed", async ({ alice, host, worker }) => {
    await worker.runTool(await worker.prompt());
    const sent = await alice.send("worker", { text: "review this" });
    await worker.kill();
    await expectStatus(alice, sent, "held");
    const successor = await host.open("worker");
    expect((await successor.nextCall()).news).toMatch(/redelivered.*review this/s);
    await expectStatus(alice, sent, "read");
  });

  test("lets its model ask after a message", async ({ alice, bob, worker }) => {
    const sent = await alice.send("bob", { text: "hi", confirm: true });
    expect(await bob.takeTexts()).toEqual(["hi"]);
    (await worker.prompt()).use("intercom_message_status", { id: sent.id });
    expect((await worker.nextCall()).news).toContain("to bob: read");
  });

  test("cannot write or change a file that another has claimed, but can under its own claim", async ({
    sandbox,
    alice,
    worker,
  }) => {
    const path = join(sandbox.home, "notes.txt");
    writeFileSync(path, "before");
    const change = { path: "@notes.txt", edits: [{ oldText: "before", newText: "after" }] };
    await alice.claim(path, { reason: "Sorting" });
    const use = converse(worker, await worker.prompt());
    expect(await use("write", { path, content: "after" })).toMatch(/claimed by "alice".*Sorting/);
    expect(await use("edit", change)).toMatch(/claimed by "alice".*Sorting/);
    expect(readFileSync(path, "utf8")).toBe("before");

    await alice.release();
    await use("intercom_team", { action: "claim", paths: ["notes.txt"] });
    expect(await alice.claims()).toMatchObject([{ holder: { name: "worker" }, paths: [path] }]);
    await use("edit", change);
    expect(readFileSync(path, "utf8")).toBe("after");
  });

  test("with -p keeps its mail, and passes no refusal off as an answer", async ({ sandbox, alice, host }) => {
    const worker = host.print("worker", "work");
    const endTool = await worker.runTool(await worker.nextCall());
    const note = await alice.send("worker", { text: "a note" });
    const asked = await intercom(sandbox, ["ask", "worker", "well?"]);
    expect(asked).toMatchObject({ stdout: "", stderr: expect.stringContaining("non-interactive") });
    (await endTool()).say("the result");
    expect(await worker.child.exited).toMatchObject({ code: 0, stdout: "the result\n" });
    await expectStatus(alice, note, "held");
  });

  test("is told when it has sent to a session that cannot read that now", async ({ sandbox, worker }) => {
    const sleeper = await sandbox.connect("sleeper", { status: "idle · cannot be woken" });
    sleeper.removeAllListeners("message");
    (await worker.prompt()).use("intercom", { action: "send", to: "sleeper", message: "hi" });
    expect((await worker.nextCall()).text).toContain("sleeper is idle and cannot be woken");
  });
});
