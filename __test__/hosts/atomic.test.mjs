// HOST_ATOMIC starts Atomic 0.9.13 to 0.9.15. HOST_ATOMIC_EXTENSION is its intercom extension, which setup will switch.
import { describe, expect } from "vitest";
import { prepareHost } from "../support/agents.mjs";
import { rejection } from "../support/assertions.mjs";
import { intercom, json, start } from "../support/cli.mjs";
import { sendAll } from "../support/clients.mjs";
import { test as base } from "../support/sandbox.mjs";
import { expectStatus } from "../support/states.mjs";
import { dialAs } from "../support/wire.mjs";

const { HOST_ATOMIC: command, HOST_ATOMIC_EXTENSION: extension } = process.env;

const test = base.extend({
  host: async ({ sandbox, broker: _ }, use) =>
    use(await prepareHost(sandbox, { command, setup: ["--extension-dir", extension] })),
  worker: async ({ host }, use) => use(await host.open("worker")),
});

/** Makes `worker` a known name in the directory where the hosts run. */
async function visit(sandbox) {
  await (await sandbox.connect("worker", { cwd: sandbox.home })).disconnect();
}

describe.runIf(command)("Atomic", () => {
  test("is on the line without a prompt, and says when its model has read", async ({ alice, worker }) => {
    const reply = alice.ask("worker", { text: "which branch?" });
    const call = await worker.nextCall();
    expect(call.news).toContain("which branch?");
    call.use("intercom", { action: "reply", message: "main" });
    const { replyTo, content } = await reply;
    expect(content.text).toBe("main");
    expect(await alice.status(replyTo)).toMatchObject({ state: "answered", at: { read: expect.any(Number) } });
  });

  test("never shows an ask that timed out or a message that was cancelled", async ({ sandbox, alice, worker }) => {
    const endTool = await worker.runTool(await worker.prompt());
    expect(await intercom(sandbox, ["ask", "worker", "deploy", "--timeout", "1s"])).toMatchObject({ code: 4 });
    const [cancelled, kept] = await sendAll(alice, "worker", ["drop the table", "review this"]);
    expect(await alice.cancel(cancelled.id)).toMatchObject({ cancelled: true });
    (await endTool()).say();

    const { text } = await worker.nextCall();
    expect(text).toContain("review this");
    expect(text).not.toMatch(/deploy|drop the table/);
    await expectStatus(alice, kept, "read");
  });

  test("withdraws its own ask when it is interrupted", async ({ alice, host, worker }) => {
    const asker = await host.open("asker");
    const endTool = await worker.runTool(await worker.prompt());
    (await asker.prompt()).use("intercom", { action: "ask", to: "worker", message: "deploy" });
    await host.awaitSession("worker", { oldestUnreadMs: expect.any(Number) });
    asker.order({ type: "abort" });
    await host.awaitSession("asker", { status: "idle" });
    await alice.send("worker", { text: "review this" });
    (await endTool()).say();
    const { text } = await worker.nextCall();
    expect(text).toContain("review this");
    expect(text).not.toContain("deploy");
  });

  test("settles an ask whose asker was killed", async ({ sandbox, worker }) => {
    const asker = start(sandbox, ["ask", "worker", "well?", "--as", "cron"]);
    const call = await worker.nextCall();
    asker.kill("SIGKILL");
    await asker.exited;
    call.use("intercom", { action: "reply", message: "yes" });
    (await worker.nextCall()).use("intercom", { action: "pending" });
    expect((await worker.nextCall()).news).toContain("No unresolved");
    expect(await json(sandbox, ["inbox", "--as", "cron"])).toMatchObject([{ text: "yes" }]);
  });

  test.for(["is killed", "quits", "starts a new session"])(
    "leaves unread mail to its successor when it %s",
    async (how, { alice, host, worker }) => {
      await worker.runTool(await worker.prompt());
      const sent = await alice.send("worker", { text: "review this", confirm: true });
      expect(await alice.status(sent.id)).toMatchObject({ state: "delivered" });
      if (how === "is killed") worker.child.kill("SIGKILL");
      else if (how === "quits") worker.child.kill("SIGTERM");
      else worker.order({ type: "new_session" });
      await expectStatus(alice, sent, "held");

      const successor = await host.open("worker");
      expect((await successor.nextCall()).news).toMatch(/redelivered.*review this/s);
      await expectStatus(alice, sent, "read");
    },
  );

  test("takes urgent mail after the running tool, and can answer it", async ({ alice, worker }) => {
    const endTool = await worker.runTool(await worker.prompt());
    await alice.send("worker", { text: "when you have time" });
    await alice.send("worker", { text: "STOP", priority: "urgent" });
    const reply = alice.ask("worker", { text: "have you pushed?", priority: "urgent" });
    await alice.send("worker", { text: "no hurry", confirm: true });

    const call = await endTool();
    expect(call.news).toMatch(/STOP.*have you pushed/s);
    expect(call.news).not.toMatch(/when you have time|no hurry/);
    call.use("intercom", { action: "reply", message: "no" });
    expect((await reply).content.text).toBe("no");
    (await worker.nextCall()).say();
    const { news } = await worker.nextCall();
    expect(news).toMatch(/when you have time.*no hurry/s);
    expect(news).not.toContain("STOP");
  });

  test("is not woken by fyi, which comes with the next turn", async ({ alice, worker }) => {
    const sent = await alice.send("worker", { text: "the build is green", priority: "fyi", confirm: true });
    const call = await worker.prompt("what is new?");
    expect(call.news).toMatch(/what is new.*the build is green/s);
    await expectStatus(alice, sent, "read");
    call.say();

    await alice.send("worker", { text: "the docs are out", priority: "fyi", confirm: true });
    await alice.send("worker", { text: "review this" });
    expect((await worker.nextCall()).news).toMatch(/review this.*the docs are out/s);
  });

  test("tells its model the age of an old message", async ({ sandbox, worker }) => {
    const message = { id: "old", timestamp: Date.now() - 3 * 3600_000, content: { text: "review this" } };
    (await dialAs(sandbox, "sender")).write({ type: "send", to: "worker", message });
    expect((await worker.nextCall()).news).toMatch(/sent 3 h.* ago.*review this/s);
  });

  test("lets its model ask after a message, cancel it, and dismiss an ask", async ({ sandbox, alice, worker }) => {
    await json(sandbox, ["inbox", "--as", "cron"]);
    const use = async (call, ...tool) => {
      call.use(...tool);
      return worker.nextCall();
    };
    const asked = rejection(alice.ask("worker", { text: "well?" }));
    let call = await use(await worker.nextCall(), "intercom", { action: "send", to: "cron", message: "deploy" });
    call = await use(call, "intercom_messages", { action: "status" });
    const [, id] = call.news.match(/(\S+) to cron: held "deploy"/);
    call = await use(call, "intercom_messages", { action: "cancel", id });
    expect(call.news).toMatch(/^Cancelled/);
    expect(await json(sandbox, ["inbox", "--as", "cron"])).toEqual([]);
    await use(call, "intercom_messages", { action: "dismiss" });
    expect((await asked).message).toContain("dismissed");
  });

  test("with -p shows the mail that was held for it", async ({ sandbox, alice, host }) => {
    await visit(sandbox);
    const note = await alice.send("worker", { text: "a note" });
    const reply = await alice.send("worker", { text: "a reply", replyTo: "ask-1" });
    const worker = host.print("worker", "work");
    const call = await worker.nextCall();
    expect(call.news).toMatch(/work.*a note.*a reply/s);
    call.say("the result");
    expect(await worker.child.exited).toMatchObject({ code: 0, stdout: "the result\n" });
    for (const sent of [note, reply]) await expectStatus(alice, sent, "read");
    expect(await alice.takeTexts()).toEqual([]);
  });

  test("with -p keeps what comes while it is busy, and passes no refusal off as an answer", async ({
    sandbox,
    alice,
    host,
  }) => {
    const worker = host.print("worker", "work");
    const endTool = await worker.runTool(await worker.nextCall());
    const asked = intercom(sandbox, ["ask", "worker", "well?"]);
    await host.awaitSession("worker", { oldestUnreadMs: expect.any(Number) });
    const note = await alice.send("worker", { text: "a note" });
    await alice.send("worker", { text: "STOP", priority: "urgent", confirm: true });
    const call = await endTool();
    expect(call.news).toContain("STOP");
    call.say("the result");
    expect(await worker.child.exited).toMatchObject({ code: 0, stdout: "the result\n" });
    expect(await asked).toMatchObject({ stdout: "", stderr: expect.stringMatching(/left|disconnected/) });
    await expectStatus(alice, note, "held");
    expect(await alice.takeTexts()).toEqual([]);
  });

  test("is told when it has sent to a session that cannot read that now", async ({ sandbox, worker }) => {
    const sleeper = await sandbox.connect("sleeper", { status: "idle · cannot be woken" });
    sleeper.removeAllListeners("message");
    (await worker.prompt()).use("intercom", { action: "send", to: "sleeper", message: "hi" });
    expect((await worker.nextCall()).text).toContain("sleeper is idle and cannot be woken");
  });
});
