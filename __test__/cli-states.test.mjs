import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect } from "vitest";
import { eventually } from "./support/assertions.mjs";
import {
  expectListed,
  gate,
  inbox,
  intercom,
  json,
  jsonError,
  jsonLines,
  lines,
  listen,
  output,
  start,
} from "./support/cli.mjs";
import { sendAll } from "./support/clients.mjs";
import { test } from "./support/mcp.mjs";
import { numbered } from "./support/records.mjs";
import { EXECUTABLE } from "./support/sandbox.mjs";
import { connectBusy, visit } from "./support/states.mjs";
import { dialAs } from "./support/wire.mjs";

const textsOf = (messages) => messages.map(({ text }) => text);
const send = async (sandbox, ...args) => (await json(sandbox, ["send", ...args]))[0];
const status = async (sandbox, ...args) => (await json(sandbox, ["status", ...args]))[0];
const unfinished = async (sandbox) => (await status(sandbox)).messages;

/** Waits for the one open ask, and returns its status. */
function openAsk(sandbox) {
  return eventually(async () => {
    const asks = (await unfinished(sandbox)).filter(({ expectsReply }) => expectsReply);
    expect(asks).toHaveLength(1);
    return asks[0];
  });
}

/** Starts `listen --exec` as `w`. It notes each job that it starts, and finishes none until `open` is called. */
async function worker(sandbox) {
  const { command, open } = gate(sandbox);
  const path = join(sandbox.home, "jobs");
  const process = await listen(sandbox, "w", ["--exec", `(cat; echo) >> jobs; ${command}`]);
  const jobs = () => (existsSync(path) ? lines(readFileSync(path, "utf8")) : []);
  return { process, open, expectJobs: (expected) => eventually(() => expect(jobs()).toEqual(expected)) };
}

describe.concurrent("status", () => {
  test("prints one message as JSON, and waits for a state", async ({ sandbox, broker: _ }) => {
    await inbox(sandbox, "bob");
    const { id } = await send(sandbox, "bob", "hi", "--as", "cron");
    const held = { id, from: { name: "cron" }, to: { name: "bob" }, state: "held", at: { held: expect.any(Number) } };
    expect(JSON.parse(await output(sandbox, ["status", ` ${id.slice(0, 8)} `]))).toMatchObject(held);

    const timedOut = await intercom(sandbox, ["status", id, "--wait", "read", "--timeout", "100ms"]);
    expect(timedOut).toMatchObject({ code: 4, stderr: expect.stringContaining("still held") });
    const waiting = status(sandbox, id, "--wait", "READ");
    await inbox(sandbox, "bob");
    expect(await waiting).toMatchObject({ state: "read" });
  });

  test("stops waiting for a message that will not be read", async ({ sandbox, broker: _ }) => {
    const { id } = await send(sandbox, "bob", "hi", "--hold", "--expires", "300ms");
    const { code, stdout } = await intercom(sandbox, ["status", id, "--wait", "read", "--timeout", "1h"]);
    expect(code).not.toBe(0);
    expect(JSON.parse(stdout)).toMatchObject({ state: "expired", reason: expect.stringContaining("bob") });
  });

  test("lists the unread messages and open asks, and list shows the oldest's age", async ({ sandbox, alice }) => {
    const bob = await connectBusy(sandbox, "bob");
    const ask = await alice.send("bob", { text: "well?", expectsReply: true });
    await bob.awaitQueued(1);
    bob.read();
    const note = await alice.send("bob", { text: "note" });
    const ageMs = expect.any(Number);
    await eventually(async () => {
      expect(await unfinished(sandbox)).toMatchObject([
        { id: ask.id, state: "read", expectsReply: true, ageMs },
        { id: note.id, state: "delivered", ageMs },
      ]);
    });
    await expectListed(sandbox, "bob", { oldestUnreadMs: ageMs });
    expect((await status(sandbox, "--group", "red")).messages).toEqual([]);
  });

  test("names an id that it does not know", async ({ sandbox, broker: _ }) => {
    const error = await jsonError(sandbox, ["status", "0123456789"]);
    expect(error).toMatchObject({ code: "NOT_FOUND", message: expect.stringContaining("0123456789") });
  });
});

describe.concurrent("cancel and --replaces", () => {
  test("keep a message from the inbox, until it has been read", async ({ sandbox, broker: _ }) => {
    await inbox(sandbox, "bob");
    const cancelled = await send(sandbox, "bob", "deploy v1");
    expect(await output(sandbox, ["cancel", cancelled.id])).toContain("withdrawn");
    const replaced = await send(sandbox, "bob", "deploy v2");
    const last = await send(sandbox, "bob", "deploy v3", "--replaces", replaced.id);
    expect(last.replaced).toMatchObject({ id: replaced.id, cancelled: true });
    expect(textsOf(await inbox(sandbox, "bob"))).toEqual(["deploy v3"]);

    const late = await intercom(sandbox, ["cancel", last.id]);
    expect(late.code).not.toBe(0);
    expect(late.stderr).toMatch(/too late/i);
    const log = lines(await output(sandbox, ["log"])).filter((line) => line.includes("deploy"));
    expect(log).toEqual([/v1.*withdrawn/, /v2.*withdrawn/, /v3.*read/].map((end) => expect.stringMatching(end)));
  });
});

describe.concurrent("an ask that has ended", () => {
  test.for(["times out", "gets Ctrl-C"])("is not run by a busy listener if it %s", async (how, { sandbox, alice }) => {
    const { open, expectJobs } = await worker(sandbox);
    await alice.send("w", { text: "build" });
    await expectJobs(["build"]);
    const asker = start(sandbox, ["ask", "w", "deploy", "--timeout", how === "times out" ? "1s" : "1h"]);
    if (how === "gets Ctrl-C") {
      await openAsk(sandbox);
      asker.kill("SIGINT");
    }
    expect((await asker.exited).code).not.toBe(0);
    await alice.send("w", { text: "last" });
    open();
    await expectJobs(["build", "last"]);
    expect(await output(sandbox, ["log"])).toMatch(/deploy.*withdrawn/);
  });

  test("is not run by the successor of a listener that died", async ({ sandbox, alice }) => {
    const first = await worker(sandbox);
    const asked = jsonError(sandbox, ["ask", "w", "deploy"]);
    await first.expectJobs(["deploy"]);
    first.process.kill("SIGKILL");
    expect(await asked).toMatchObject({ code: "RECIPIENT_LEFT" });

    const second = await worker(sandbox);
    second.open();
    await alice.ask("w", { text: "deploy again" });
    await second.expectJobs(["deploy", "deploy again"]);
  });

  test("is gone from an MCP agent's inbox", async ({ sandbox, claude }) => {
    expect(await jsonError(sandbox, ["ask", "claude", "deploy", "--timeout", "300ms"])).toMatchObject({ exit: 4 });
    await claude.awaitUnread(0);
    expect(await claude.takeTexts()).toEqual([]);
  });

  test("can still be answered by an MCP agent that had read it", async ({ sandbox, claude }) => {
    const asker = start(sandbox, ["ask", "claude", "well?"]);
    const { messages } = await claude.call("inbox", { waitSeconds: 30 });
    asker.kill("SIGINT");
    await asker.exited;
    expect(await claude.call("reply", { messageId: messages[0].id, text: "late" })).toMatchObject({ status: "held" });
    expect(textsOf(await inbox(sandbox, "cli"))).toEqual(["late"]);
  });
});

describe.concurrent("mailboxes", () => {
  test("a job that a killed listener had started is redelivered", async ({ sandbox, alice }) => {
    const first = await worker(sandbox);
    await sendAll(alice, "w", ["build", "test"]);
    await first.expectJobs(["build"]);
    first.process.kill("SIGKILL");
    await expectListed(sandbox, "w", { connected: false });
    const mail = await inbox(sandbox, "w");
    expect(mail.map(({ text, redelivered }) => [text, redelivered])).toEqual([
      ["build", true],
      ["test", undefined],
    ]);
  });

  test.extend({ config: { mailSeconds: 1 } })(
    "an expiry is shown to the name that sent the message, and in the log",
    async ({ sandbox, broker: _ }) => {
      const cron = await listen(sandbox, "cron", ["--json"]);
      await visit(sandbox, "bob");
      const { id } = await send(sandbox, "bob", "lunch?", "--as", "cron");
      await eventually(() => {
        expect(jsonLines(cron.printed.stdout)).toMatchObject([{ replyTo: id, replyErrorCode: "MAIL_EXPIRED" }]);
      });
      expect(await output(sandbox, ["log"])).toMatch(/lunch.*expired/);
    },
  );

  test("mail lasts a day for an agent, and a week for a name", async ({ sandbox, alice }) => {
    await visit(sandbox, "agent");
    await inbox(sandbox, "cron");
    expect((await alice.send("agent", { text: "hi" })).reason).toMatch(/24 hours|1 day|a day/);
    expect((await alice.send("cron", { text: "hi" })).reason).toMatch(/7 days/);
  });

  test("a reply to a plain send is kept for the person", async ({ sandbox, alice }) => {
    await send(sandbox, "alice", "hi");
    const [{ from, body }] = await alice.awaitMessages(1);
    const result = await alice.reply(from, body, { text: "hello" });
    expect(result).toMatchObject({ queued: true });
    expect(await inbox(sandbox, "cli")).toMatchObject([{ text: "hello", replyTo: body.id }]);
  });

  test("--peek leaves mail unread, --limit takes some, and urgent mail comes first", async ({ sandbox, alice }) => {
    await inbox(sandbox, "bob");
    const [first] = await sendAll(alice, "bob", numbered(3));
    await send(sandbox, "bob", "stop", "--priority", "urgent");
    const take = async (...flags) => textsOf(await json(sandbox, ["inbox", "--as", "bob", ...flags]));
    expect(await take("--peek")).toEqual(["stop", ...numbered(3)]);
    expect(await take("--peek", "--limit", "1")).toEqual(["stop"]);
    expect(await alice.status(first.id)).toMatchObject({ state: "held" });
    expect(await take("--limit", "2")).toEqual(["stop", "0"]);
    expect(await take()).toEqual(["1", "2"]);
  });

  test("fyi does not wake a host that stops, and comes with the next message that does", async ({ sandbox, alice }) => {
    await inbox(sandbox, "claude");
    const event = { input: JSON.stringify({ hook_event_name: "Stop" }) };
    const stop = () => output(sandbox, ["inbox", "--as", "claude", "--hook"], event);
    await alice.send("claude", { text: "the build is green", priority: "fyi" });
    expect(await stop()).not.toContain("green");
    await alice.send("claude", { text: "please review" });
    expect(await stop()).toMatch(/green.*review/s);
  });
});

describe.concurrent("the MCP server", () => {
  test("asks after a message, replaces it and cancels it", async ({ sandbox, claude }) => {
    const bob = await connectBusy(sandbox, "bob");
    const first = await claude.call("send", { to: "bob", text: "v1" });
    expect(await claude.call("status", { messageId: first.id })).toMatchObject({ state: "delivered" });
    const second = await claude.call("send", { to: "bob", text: "v2", replaces: first.id });
    expect(await claude.call("status", {})).toMatchObject({ messages: [{ id: second.id }] });
    expect(await claude.call("cancel", { messageId: second.id })).toMatchObject({ cancelled: true });
    expect(bob.read()).toEqual([]);
  });

  test("tells its model the age of an old message", async ({ sandbox, claude }) => {
    const message = { id: "old", timestamp: Date.now() - 3 * 3600_000, content: { text: "hi" } };
    (await dialAs(sandbox, "sender")).write({ type: "send", to: "claude", message });
    const { messages } = await claude.call("inbox", { waitSeconds: 30 });
    expect(messages).toMatchObject([{ text: "hi", age: expect.stringMatching(/^3 h/) }]);
  });

  test("replies although replies.db is damaged", async ({ sandbox, claude, alice }) => {
    sandbox.write("replies.db", "junk".repeat(1000));
    const reply = alice.ask("claude", { text: "well?" });
    const { messages } = await claude.call("inbox", { waitSeconds: 30 });
    await claude.call("reply", { messageId: messages[0].id, text: "yes" });
    expect((await reply).content.text).toBe("yes");
  });
});

describe.concurrent("a store that fails", () => {
  async function stop(broker) {
    broker.kill();
    await broker.exited;
  }

  test("refuses what it cannot keep for an MCP name", async ({ sandbox }) => {
    // A full disk fails the write and sends no signal.
    const script = 'trap "" XFSZ; ulimit -f 1024; exec "$0" broker --keep-alive';
    const broker = await sandbox.startBroker(["-c", script, EXECUTABLE], "sh");
    const server = start(sandbox, ["mcp", "--as", "claude"], { input: null });
    const clientInfo = { name: "host", version: "1" };
    const params = { protocolVersion: "2025-06-18", capabilities: {}, clientInfo };
    server.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", id: 1, method: "initialize", params })}\n`);
    await expectListed(sandbox, "claude", { connected: true });

    const alice = await sandbox.connect("alice");
    const accepted = [];
    for (const text of numbered(5)) {
      const result = await alice.send("claude", { text: text.padEnd(200_000) });
      if (result.delivered) accepted.push(text);
      else expect(result).toMatchObject({ code: "MAIL_FAILED", reason: expect.stringMatching(/disk/) });
    }
    expect(accepted.length).toBeLessThan(5);
    await alice.disconnect();
    await stop(server);
    await stop(broker);
    await sandbox.startBroker();
    expect(textsOf(await inbox(sandbox, "claude")).map((text) => text.trimEnd())).toEqual(accepted);
  });

  test("does not look like an empty inbox", async ({ sandbox, broker }) => {
    await send(sandbox, "bob", "hi", "--hold");
    await stop(broker);
    writeFileSync(sandbox.mailPath, "junk".repeat(4096));
    await sandbox.startBroker();
    for (const command of [["inbox", "--as", "bob"], ["status"]]) {
      expect(await jsonError(sandbox, command)).toMatchObject({ message: expect.stringContaining(sandbox.mailPath) });
    }
  });

  test("loses only the row that is damaged, and doctor says so", async ({ sandbox, broker }) => {
    await inbox(sandbox, "bob");
    for (const text of ["first", "spoilt", "last"]) await send(sandbox, "bob", text);
    await stop(broker);
    const bytes = readFileSync(sandbox.mailPath, "latin1");
    writeFileSync(sandbox.mailPath, bytes.replaceAll('"spoilt"}', '"spoilt" '), "latin1");
    await sandbox.startBroker();
    expect(textsOf(await inbox(sandbox, "bob"))).toEqual(["first", "last"]);
    const { findings } = JSON.parse((await intercom(sandbox, ["doctor", "--json"])).stdout);
    expect(findings.filter(({ topic, ok }) => topic === "mail" && !ok)).toHaveLength(1);
  });
});
