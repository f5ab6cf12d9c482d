import { createHash } from "node:crypto";
import { chmodSync, existsSync, mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { spawnBrokerIfNeeded } from "intercom-native";
import { describe, expect } from "vitest";
import { eventually, rejection } from "./support/assertions.mjs";
import { answerAsks, inbox, intercom, json, listed, listen, output, start } from "./support/cli.mjs";
import { connectOld, DELIVERED, sendAll, sendAsk } from "./support/clients.mjs";
import { startServer } from "./support/mcp.mjs";
import { expectGroup, framesSent, ownPid, startOtherBroker } from "./support/other-broker.mjs";
import { names, numbered, texts } from "./support/records.mjs";
import { test as base, processState } from "./support/sandbox.mjs";
import { connectBusy, expectStatus } from "./support/states.mjs";
import { dialAs } from "./support/wire.mjs";

/** A session of our client, on our broker. */
async function connectOurs(sandbox, name, options) {
  sandbox.enter();
  await spawnBrokerIfNeeded();
  return sandbox.connect(name, options);
}

const mirrorPid = (sandbox) =>
  Number([...readFileSync(sandbox.logPath, "utf8").matchAll(/mirroring.*pid=(\d+)/g)].at(-1)[1]);
const expectEnded = (pid) => eventually(() => expect(processState(pid)).toMatch(/^(Z|$)/));

/** `atomic` is a session of the other broker, and `claude` one of ours. They see each other. */
const test = base.extend({
  other: async ({ sandbox }, use) => use(await startOtherBroker(sandbox, "reference")),
  atomic: async ({ sandbox, other: _ }, use) => use(await connectOld(sandbox, "atomic", { status: "idle" })),
  claude: async ({ sandbox, atomic }, use) => {
    const claude = await connectOurs(sandbox, "claude");
    await expectGroup(atomic, ["atomic", "claude"]);
    await use(claude);
  },
});

describe.concurrent("beside another broker", () => {
  test("the first command sees its sessions, and they are sent only the base frames", async ({
    sandbox,
    atomic,
    other,
  }) => {
    answerAsks(atomic);
    expect(await listed(sandbox)).toMatchObject([{ name: "atomic", status: "idle", pid: 4242 }]);
    expect(await json(sandbox, ["send", "atomic", "one"])).toMatchObject([{ status: "delivered", confirmed: false }]);
    expect(await output(sandbox, ["ask", "atomic", "two", "--as", "cron"])).toBe("two");
    expect(await output(sandbox, ["ask", "atomic", "three"])).toBe("three");
    expect((await atomic.takeMessages()).map(({ from, body }) => [from.name, body.content.text])).toEqual([
      ["cli", "one"],
      ["cron", "two"],
      ["cli", "three"],
    ]);
    expect(await intercom(sandbox, ["send", "nobody", "hi"])).toMatchObject({ code: 3 });
    expect(await sandbox.brokerPid()).toBe(other.pid);
    const known = ["register", "unregister", "list", "presence", "send"];
    expect(known).toEqual(expect.arrayContaining([...framesSent(sandbox)]));
  });

  test("messages cross in order and whole, both ways", async ({ atomic, claude }) => {
    const attachments = [{ type: "snippet", name: "a.ts", content: "é".repeat(100_000), language: "ts" }];
    for (const [from, to, name] of [
      [atomic, claude, "claude"],
      [claude, atomic, "atomic"],
    ]) {
      await sendAll(from, name, numbered(200));
      const { id } = await from.send(name, { text: "last", attachments });
      const messages = await to.awaitMessages(201);
      expect(texts(messages)).toEqual([...numbered(200), "last"]);
      expect(messages.at(-1).body).toMatchObject({ id, content: { attachments } });
    }
  });

  test("a message that has crossed is delivered, never read, and can be answered", async ({
    sandbox,
    atomic,
    claude,
  }) => {
    const sent = await claude.send("atomic", { text: "hi", confirm: true });
    const [{ from }] = await atomic.awaitMessages(1);
    await expectStatus(claude, sent, { state: "delivered", reason: expect.stringMatching(/does not say/) });
    expect(await claude.cancel(sent.id)).toMatchObject({ cancelled: false });
    await atomic.send(from.id, { text: "thanks", replyTo: sent.id });
    await expectStatus(claude, sent, "answered");
    await eventually(async () => expect(await output(sandbox, ["log"])).toMatch(/claude.*atomic.*hi.*thanks/s));
  });

  test("its session gets the reply to an ask from the id that it asked", async ({ sandbox, atomic }) => {
    await listen(sandbox, "echo", ["--exec", "cat"]);
    await expectGroup(atomic, ["atomic", "echo"]);
    const echo = (await atomic.listSessions()).find(({ name }) => name === "echo");
    await atomic.updatePresenceAcked({ status: "tool:intercom" });
    const ask = await sendAsk(atomic, echo.id, "ping");
    expect(await atomic.awaitMessages(1)).toMatchObject([
      { from: { id: echo.id }, body: { replyTo: ask.id, content: { text: "ping" } } },
    ]);
  });

  test("presence follows, and groups stay apart", async ({ sandbox, atomic, claude }) => {
    const red = await connectOld(sandbox, "red-atomic", { group: "red" });
    const ours = await connectOurs(sandbox, "red-claude", { group: "red" });
    expect(names(await ours.listSessions()).sort()).toEqual(["red-atomic", "red-claude"]);
    await expectGroup(red, ["red-atomic", "red-claude"]);
    await atomic.updatePresenceAcked({ name: "planner" });
    claude.updatePresence({ name: "reviewer" });
    for (const client of [atomic, claude]) await expectGroup(client, ["planner", "reviewer"]);
    await claude.disconnect();
    await expectGroup(atomic, ["planner"]);
  });

  test("a reply to a script waits in its inbox", async ({ sandbox, atomic }) => {
    await output(sandbox, ["send", "atomic", "done?", "--as", "cron"]);
    const [{ from, body }] = await atomic.awaitMessages(1);
    await eventually(async () => expect(await atomic.listSessions()).toContainEqual({ ...from, status: "away" }));
    expect(await atomic.send(from.id, { text: "yes", replyTo: body.id })).toEqual(DELIVERED);
    await eventually(async () => expect(await inbox(sandbox, "cron")).toMatchObject([{ text: "yes" }]));
  });

  test("an MCP session's inbox survives its restart and the broker's", async ({ sandbox, atomic }) => {
    const first = await startServer(sandbox, ["mcp", "--as", "claude"]);
    await expectGroup(atomic, ["atomic", "claude"]);
    await atomic.send("claude", { text: "before" });
    await first.awaitUnread(1);
    await first.kill();
    process.kill(ownPid(sandbox), "SIGKILL");
    expect(await atomic.send("claude", { text: "between" })).toEqual(DELIVERED);
    const second = await startServer(sandbox, ["mcp", "--as", "claude"]);
    await second.awaitUnread(2);
    expect(await second.takeTexts()).toEqual(["before", "between"]);
  });

  test("mail waits for its session that is away", async ({ sandbox, atomic, claude }) => {
    await atomic.disconnect();
    const early = await claude.send("atomic", { text: "early" });
    await expectGroup(claude, ["claude"]);
    await expectStatus(claude, early, "held");
    expect(await claude.send("atomic", { text: "late" })).toMatchObject({ queued: true });
    const successor = await connectOld(sandbox, "atomic");
    expect(texts(await successor.awaitMessages(2))).toEqual(["early", "late"]);
  });
});

describe.concurrent("when something fails beside another broker", () => {
  test("a message that the other broker refuses has failed, and its sender is told", async ({ atomic, claude }) => {
    const sent = await claude.send("atomic", { text: "refuse me" });
    const [notice] = await claude.awaitMessages(1);
    expect(notice.body).toMatchObject({ replyTo: sent.id, replyError: expect.stringContaining("Not today") });
    await claude.send("atomic", { text: "next" });
    expect(texts(await atomic.awaitMessages(1))).toEqual(["next"]);
    await expectStatus(claude, sent, "failed");
  });

  test("its session is told of an ask that ours refuses, or whose recipient leaves", async ({ sandbox, atomic }) => {
    const listener = await listen(sandbox, "worker");
    await expectGroup(atomic, ["atomic", "worker"]);
    const open = await sendAsk(atomic, "worker");
    await eventually(() => expect(listener.printed.stdout).toContain("well?"));
    listener.kill("SIGKILL");
    const left = { replyTo: open.id, replyError: expect.stringContaining("left") };
    expect(await atomic.awaitMessages(1)).toMatchObject([{ from: { name: "worker" }, body: left }]);
    const refused = await sendAsk(atomic, "worker");
    const away = { replyTo: refused.id, replyError: expect.stringContaining("away") };
    expect(await atomic.awaitMessages(1)).toMatchObject([{ from: { name: "worker" }, body: away }]);
  });

  test("an ask that its session has given up is never read", async ({ sandbox, atomic, claude }) => {
    const worker = await connectBusy(sandbox, "worker");
    await expectGroup(atomic, ["atomic", "claude", "worker"]);
    await atomic.updatePresenceAcked({ status: "tool:intercom" });
    const ask = await sendAsk(atomic, "worker", "deploy");
    await worker.awaitQueued(1);
    await atomic.updatePresenceAcked({ status: "idle" });
    await expectStatus(claude, ask, "withdrawn");
    expect(worker.read()).toEqual([]);
  });

  test.for(["gives it up", "leaves"])(
    "an ask is never read if its session %s while ours is stalled",
    async (how, { sandbox, atomic, claude }) => {
      const other = await connectOld(sandbox, "other");
      await expectGroup(claude, ["atomic", "claude", "other"]);
      await atomic.updatePresenceAcked({ status: "tool:intercom" });
      process.kill(ownPid(sandbox), "SIGSTOP");
      await sendAsk(atomic, "claude", "deploy");
      await (how === "leaves" ? atomic.disconnect() : atomic.updatePresenceAcked({ status: "idle" }));
      await other.send("claude", { text: "later" });
      process.kill(ownPid(sandbox), "SIGCONT");
      expect(texts(await claude.awaitMessages(1))).toEqual(["later"]);
    },
  );

  test("an ask ends when its session leaves, and a cycle is refused", async ({ atomic, claude }) => {
    await sendAsk(atomic, "claude");
    await claude.awaitMessages(1);
    expect((await rejection(claude.ask("atomic", { text: "and you?", blocking: true }))).code).toBe("DEADLOCK");
    const ended = rejection(claude.ask("atomic", { text: "well?" }));
    await atomic.awaitMessages(1);
    await atomic.disconnect();
    expect((await ended).code).toBe("RECIPIENT_LEFT");
  });

  test("asks in both directions outlast a crash of our broker", async ({ sandbox, atomic, claude }) => {
    const reply = claude.ask("atomic", { text: "ours" });
    const [ours] = await atomic.awaitMessages(1);
    const ask = await sendAsk(atomic, "claude", "theirs");
    const [theirs] = await claude.awaitMessages(1);
    process.kill(ownPid(sandbox), "SIGKILL");
    await atomic.send(ours.from.id, { text: "to ours", replyTo: ours.body.id });
    expect((await reply).content.text).toBe("to ours");
    await claude.send(theirs.from.id, { text: "to theirs", replyTo: ask.id });
    expect(await atomic.awaitMessages(1)).toMatchObject([{ from: { id: ours.from.id }, body: { replyTo: ask.id } }]);
  });

  test("doctor does not blame our broker for a mirror that is stopped", async ({ sandbox, claude: _ }) => {
    const pid = mirrorPid(sandbox);
    process.kill(pid, "SIGSTOP");
    const { stdout } = await intercom(sandbox, ["doctor"]);
    process.kill(pid, "SIGCONT");
    expect(stdout).toMatch(/^ok +broker +Our broker/m);
  });

  test("a mirror that is killed is replaced, and what it had comes again", async ({ sandbox, atomic, claude }) => {
    const pid = mirrorPid(sandbox);
    process.kill(pid, "SIGSTOP");
    await sendAll(claude, "atomic", numbered(3));
    process.kill(pid, "SIGKILL");
    expect(texts(await atomic.awaitMessages(3))).toEqual(numbered(3));
    await expectGroup(atomic, ["atomic", "claude"]);
  });

  test("ours takes the host's socket when the other broker dies, with its agents' mail", async ({
    sandbox,
    other,
    claude,
  }) => {
    const pid = mirrorPid(sandbox);
    other.kill("SIGSTOP");
    await claude.send("atomic", { text: "in flight" });
    other.kill("SIGKILL");
    await eventually(async () => expect(await sandbox.brokerPid()).toBe(ownPid(sandbox)));
    const successor = await connectOld(sandbox, "atomic");
    expect(await successor.awaitMessages(1)).toMatchObject([
      { body: { content: { text: "in flight" }, redelivered: true } },
    ]);
    await expectEnded(pid);
  });

  test("a broker that takes the host's socket from ours is mirrored", async ({ sandbox, alice }) => {
    await connectOld(sandbox, "before");
    const other = await startOtherBroker(sandbox, "reference");
    const after = await connectOld(sandbox, "after");
    for (const client of [alice, after]) await expectGroup(client, ["after", "alice", "before"]);
    expect(await sandbox.brokerPid()).toBe(other.pid);
  });

  test("the mirror and our broker end with the last session, and leave the other's files", async ({
    sandbox,
    atomic,
    claude,
  }) => {
    const pids = [mirrorPid(sandbox), ownPid(sandbox)];
    await Promise.all([atomic.disconnect(), claude.disconnect()]);
    for (const pid of pids) await expectEnded(pid);
    expect([sandbox.socketPath, sandbox.pidPath].map(existsSync)).toEqual([true, true]);
  });
});

describe.concurrent("other kinds of broker", () => {
  test("one without groups is shown only the default group", async ({ sandbox }) => {
    await startOtherBroker(sandbox, "pi");
    const pi = await connectOld(sandbox, "pi");
    const red = await connectOurs(sandbox, "red", { group: "red" });
    expect(names(await red.listSessions())).toEqual(["red"]);
    await expectGroup(await connectOurs(sandbox, "claude"), ["claude", "pi"]);
    await expectGroup(pi, ["claude", "intercom-native", "pi"]);
  });

  test("an earlier release of ours keeps the store to itself, and takes our clients", async ({ sandbox }) => {
    await startOtherBroker(sandbox, "earlier");
    await dialAs(sandbox, "atomic");
    expect(names(await listed(sandbox))).toContain("atomic");
    expect(["native.sock", "mail.db"].filter((name) => existsSync(join(sandbox.intercomDir, name)))).toEqual([]);
  });

  test("ours steps down when an earlier release takes the host's socket", async ({ sandbox, broker }) => {
    await startOtherBroker(sandbox, "earlier");
    expect(await broker.exited).toMatchObject({ code: 0 });
    expect(existsSync(sandbox.socketPath)).toBe(true);
  });

  test("one that does not answer is named, and keeps its socket", async ({ sandbox, other }) => {
    other.kill("SIGSTOP");
    const { code, stderr } = await start(sandbox, ["broker"]).exited;
    expect([code, stderr]).toEqual([1, expect.stringMatching(new RegExp(`pid ${other.pid}.*stopped`))]);
    other.kill("SIGCONT");
    await connectOld(sandbox, "atomic");
  });

  test.for([
    ["is found", 0o700, ["atomic"]],
    ["is ignored in a directory that others can write to", 0o777, []],
  ])("a newer host's socket for a long path %s", async ([, mode, expected], { sandbox }) => {
    const deep = sandbox.another(join("a".repeat(100), "agent"));
    deep.env.XDG_RUNTIME_DIR = sandbox.home;
    const directory = join(sandbox.home, `atomic-intercom-${process.getuid()}`);
    mkdirSync(directory);
    chmodSync(directory, mode);
    const socketPath = join(directory, `${createHash("sha256").update(deep.agentDir).digest("hex").slice(0, 16)}.sock`);
    await startOtherBroker(deep, "newer", { OTHER_SOCKET: socketPath });
    await dialAs({ socketPath, defer: (cleanup) => deep.defer(cleanup) }, "atomic");
    expect(names(await listed(deep))).toEqual(expected);
  });
});
