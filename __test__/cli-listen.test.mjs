import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect } from "vitest";
import { family } from "./hosts/support/processes.mjs";
import { eventually, expectNotice, rejection } from "./support/assertions.mjs";
import {
  answerAsks,
  expectListed,
  gate,
  inbox,
  json,
  jsonError,
  jsonLines,
  listen,
  output,
  start,
  startProgram,
} from "./support/cli.mjs";
import { CLIENTS, DELIVERED, sendAll, sendAsk } from "./support/clients.mjs";
import { names, numbered } from "./support/records.mjs";
import { isRunning, projectPath, test } from "./support/sandbox.mjs";

const textsOf = (messages) => messages.map(({ text }) => text);
const heard = (listener) => jsonLines(listener.printed.stdout);
const expectHeard = (listener, texts) => eventually(() => expect(textsOf(heard(listener))).toEqual(texts));
const expectFile = (sandbox, name) => eventually(() => expect(existsSync(join(sandbox.home, name))).toBe(true));
const expectEnded = (pids) => eventually(() => expect(pids.filter(isRunning)).toEqual([]));

/** The process ids that a command writes to a file, on one line. */
const pidsIn = (sandbox, name) =>
  eventually(() => {
    const text = readFileSync(join(sandbox.home, name), "utf8");
    expect(text).toMatch(/^\d+( \d+)*\n$/);
    return text.split(" ").map(Number);
  });

describe.concurrent.for(CLIENTS)("with $name", ({ test, held }) => {
  test("listen prints held mail and then what comes, and leaves on Ctrl-C", async ({ sandbox, alice }) => {
    await inbox(sandbox, "cron");
    expect(await alice.send("cron", { text: "held" })).toEqual(held);
    const listener = await listen(sandbox, "cron", ["--json"]);
    expect(names(await alice.listSessions())).toEqual(["alice", "cron"]);
    expect(await sendAll(alice, "cron", numbered(50))).toEqual(Array(50).fill(DELIVERED));
    await expectHeard(listener, ["held", ...numbered(50)]);

    await expectListed(sandbox, "cron", { heldMail: 0 });
    listener.kill("SIGINT");
    expect(await listener.exited).toMatchObject({ code: 0, stderr: "" });
    expect((await alice.takeEvents()).map(([name]) => name)).toEqual(["session_joined", "session_left"]);
    expect(await inbox(sandbox, "cron")).toEqual([]);
  });

  test("--exec answers an ask in the session's name", async ({ sandbox, alice }) => {
    await listen(sandbox, "upper", ["--exec", "tr a-z A-Z"]);
    const [, { id }] = await alice.listSessions();
    const ask = await sendAsk(alice, "upper", "shout");
    const body = { replyTo: ask.id, content: { text: "SHOUT" } };
    expect(await alice.awaitMessages(1)).toMatchObject([{ from: { id, name: "upper" }, body }]);
  });
});

describe.concurrent("listen", () => {
  test("starts a broker, and prints the sender, the text and an ask's id", async ({ sandbox }) => {
    const listener = start(sandbox, ["listen", "--as", "cron"]);
    await sandbox.brokerPid();
    await expectListed(sandbox, "cron", { connected: true });
    const ask = await sendAsk(await sandbox.connect("alice"), "cron", "one\ntwo");
    await eventually(() => {
      for (const part of ["alice", "one\ntwo", ask.id.slice(0, 8)]) expect(listener.printed.stdout).toContain(part);
    });
  });

  test("runs once for a name in a group", async ({ sandbox, alice }) => {
    const first = await listen(sandbox, "cron", ["--json"]);
    expect(await jsonError(sandbox, ["listen", "--as", "Cron"], { cwd: "/" })).toMatchObject({
      exit: 1,
      code: "ID_IN_USE",
    });
    start(sandbox, ["listen", "--as", "cron", "--group", "red"]);
    await eventually(async () => expect(names(await alice.listSessions("red"))).toEqual(["cron"]));
    await alice.send("cron", { text: "hi" });
    await expectHeard(first, ["hi"]);
  });

  test("has send, ask, inbox and reply run beside it, as one session", async ({ sandbox, alice }) => {
    const listener = await listen(sandbox, "cron", ["--json"]);
    answerAsks(alice);
    await output(sandbox, ["send", "alice", "hi", "--as", "cron"], { cwd: "/" });
    expect(await output(sandbox, ["ask", "alice", "echo", "--as", "cron"])).toBe("echo");
    expect(await inbox(sandbox, "cron")).toEqual([]);
    for (const { from, body } of await alice.takeMessages()) {
      expect(await alice.send(from.id, { text: `re: ${body.content.text}` })).toEqual(DELIVERED);
    }

    const answer = alice.ask("cron", { text: "well?" });
    await expectHeard(listener, ["re: hi", "re: echo", "well?"]);
    expect(heard(listener)[2]).toMatchObject({ expectsReply: true });
    expect(await output(sandbox, ["reply", heard(listener)[2].id, "yes"])).toBe("Delivered to alice\n");
    expect((await answer).content.text).toBe("yes");
    expect(await alice.takeEvents()).toEqual([]);
    expect(names(await alice.listSessions())).toEqual(["alice", "cron"]);
  });

  test("ends the asks to it when it is killed", async ({ sandbox, alice }) => {
    const listener = await listen(sandbox, "cron");
    const ask = await sendAsk(alice, "cron");
    listener.kill("SIGKILL");
    await expectNotice(alice, ask, "RECIPIENT_LEFT", "cron");
  });

  test("ends quietly on a closed pipe, and the message stays", async ({ sandbox, alice }) => {
    const listener = await listen(sandbox, "cron");
    listener.stdout.destroy();
    await alice.send("cron", { text: "hi" });
    expect(await listener.exited).toMatchObject({ code: 0, stderr: "" });
    expect(textsOf(await inbox(sandbox, "cron"))).toEqual(["hi"]);
  });

  test("outlasts a kill -9 of the broker, and prints each message once", async ({ sandbox, alice }) => {
    const listener = await listen(sandbox, "cron", ["--json"]);
    const { id } = await expectListed(sandbox, "cron", {});
    await sendAll(alice, "cron", numbered(20, "before-"));
    await sandbox.replaceBroker();
    await sendAll(alice, "cron", numbered(20, "after-"));
    await expectHeard(listener, [...numbered(20, "before-"), ...numbered(20, "after-")]);
    await expectListed(sandbox, "cron", { id, connected: true, heldMail: 0 });
  });

  test.extend({ config: { mail: false } })('works with "mail": false', async ({ sandbox, alice }) => {
    const listener = await listen(sandbox, "echo", ["--exec", "cat"]);
    expect((await alice.ask("echo", { text: "hi" })).content.text).toBe("hi");
    listener.kill("SIGINT");
    await listener.exited;
    expect(await alice.send("echo", { text: "hi" })).toMatchObject({ delivered: false, code: "NOT_FOUND" });
  });
});

describe.concurrent("listen --exec", () => {
  test("prints the output for a plain message, one at a time, and sends nothing", async ({ sandbox, alice }) => {
    const listener = await listen(sandbox, "cron", ["--exec", "mkdir lock && cat && echo && rmdir lock"]);
    await sendAll(alice, "cron", numbered(10));
    await eventually(() => expect(listener.printed.stdout).toBe(`${numbered(10).join("\n")}\n`));
    expect(await alice.takeMessages()).toEqual([]);
  });

  test("gets attachments after the text, or with --json the message", async ({ sandbox, alice }) => {
    const content = { text: "look", attachments: [{ type: "file", name: "a.txt", content: "inside" }] };
    await listen(sandbox, "plain", ["--exec", "cat"]);
    await listen(sandbox, "whole", ["--exec", "cat", "--json"]);
    expect((await alice.ask("plain", content)).content.text).toMatch(/^look\n.*a\.txt.*inside/s);
    const reply = await alice.ask("whole", content);
    const message = { id: reply.replyTo, from: { name: "alice" }, expectsReply: true, ...content };
    expect(JSON.parse(reply.content.text)).toMatchObject(message);
  });

  test.for([
    ["reads none of a long text", "echo done", "done\n"],
    ["prints nothing", "true", ""],
    ["writes much to stderr first", "head -c 300000 /dev/zero | tr '\\0' x >&2; printf done", "done"],
  ])("answers when the command %s", async ([, command, text], { sandbox, alice }) => {
    await listen(sandbox, "cron", ["--exec", command]);
    expect((await alice.ask("cron", { text: "x".repeat(500_000) })).content.text).toBe(text);
  });

  test.for([
    ["fails", "seq 20000 >&2; echo no such branch >&2; exit 7", /no such branch/],
    ["does not exist", "no-such-program", /no-such-program.*not found/],
    ["is killed", "kill -9 $$", /signal/i],
    ["prints what is not text", "printf '\\377\\0'", /text/],
  ])("gives a replyError when the command %s, and goes on", async ([, command, reason], { sandbox, alice }) => {
    await listen(sandbox, "cron", ["--exec", command]);
    for (const text of ["one", "two"]) {
      const error = await rejection(alice.ask("cron", { text }));
      expect(error).toMatchObject({ code: "REPLY_ERROR", reply: { replyError: expect.stringMatching(reason) } });
      expect(error.reply.replyError.length).toBeLessThan(10_000);
    }
  });

  test("ends a command, and its children, at --timeout", async ({ sandbox, alice }) => {
    await listen(sandbox, "cron", ["--exec", `(${gate(sandbox).command}) & echo $! > pid; wait`, "--timeout", "1s"]);
    expect(await rejection(alice.ask("cron", { text: "hi" }))).toMatchObject({ code: "REPLY_ERROR" });
    await expectEnded(await pidsIn(sandbox, "pid"));
  });

  test.for([
    ["stdout and stderr", ""],
    ["stderr", ">/dev/null"],
    ["a stdin that it does not read", "<&3 >/dev/null 2>&1"],
  ])("answers when the command exits, though its child holds %s", async ([, streams], { sandbox, alice }) => {
    await listen(sandbox, "cron", ["--exec", `exec 3<&0; (${gate(sandbox).command}) ${streams} & echo started`]);
    for (const text of ["one", "x".repeat(500_000)]) {
      expect((await alice.ask("cron", { text })).content.text).toBe("started\n");
    }
  });

  test("gives all of the output, or the failure, of a command that leaves a child", async ({ sandbox, alice }) => {
    const command = `(${gate(sandbox).command}) & seq 100000; echo no such branch >&2; exit $(cat)`;
    await listen(sandbox, "cron", ["--exec", command]);
    expect((await alice.ask("cron", { text: "0" })).content.text).toBe(`${numbered(100_001).slice(1).join("\n")}\n`);
    const { reply } = await rejection(alice.ask("cron", { text: "7" }));
    expect(reply.replyError).toMatch(/failed.*7.*no such branch/s);
  });

  test("lets a child work on after the answer, and keeps no process once it has ended", async ({ sandbox, alice }) => {
    const { command, open } = gate(sandbox);
    const child = `${command}; seq 100000 && seq 100000 >&2 && touch finished`;
    const listener = await listen(sandbox, "cron", ["--exec", `(${child}) & echo started`]);
    await alice.ask("cron", { text: "hi" });
    open();
    await expectFile(sandbox, "finished");
    await eventually(() => expect(family([listener.pid])).toHaveLength(1));
  });

  test.for([
    ["SIGKILL", "listen"],
    ["SIGTERM", "listen"],
    ["SIGINT", "listen"],
    ["SIGHUP", "listen"],
    ["SIGKILL", "listen's process group"],
    ["SIGKILL", "npm's bin"],
  ])("leaves no command and no child after a %s to %s", async ([signal, target], { sandbox, alice }) => {
    const { command } = gate(sandbox);
    const script = `trap '' HUP INT TERM; read name; (${command}) & echo $$ $! > $name; [ $name = done ] || wait`;
    const args = ["listen", "--as", "cron", "--exec", script];
    const listener =
      target === "npm's bin"
        ? startProgram(sandbox, process.execPath, [projectPath("bin.js"), ...args])
        : start(sandbox, args, { detached: true });
    await expectListed(sandbox, "cron", { connected: true });
    await sendAll(alice, "cron", ["done", "busy"]);
    const pids = [...(await pidsIn(sandbox, "done")), ...(await pidsIn(sandbox, "busy"))];
    expect(pids.map(isRunning)).toEqual([false, true, true, true]);
    const below = family([listener.pid]).map(({ pid }) => pid);

    process.kill(target === "listen's process group" ? -listener.pid : listener.pid, signal);
    await expectEnded([...pids, ...below]);
  });

  test("lets nothing from the sender reach the shell", async ({ sandbox, connect }) => {
    const words = "marker'\"; touch ran; $(touch ran) `touch ran` #";
    const sender = await connect(words, { cwd: words, status: words });
    await listen(sandbox, "cron", ["--exec", 'echo "$0 $*" > seen; env >> seen; cat']);
    expect((await sender.ask("cron", { text: words })).content.text).toBe(words);
    expect(readFileSync(join(sandbox.home, "seen"), "utf8")).not.toContain("marker");
    expect(existsSync(join(sandbox.home, "ran"))).toBe(false);
  });

  test.for(["SIGKILL", "SIGTERM", "SIGINT"])("loses no mail to a %s", async (signal, { sandbox, alice }) => {
    const listener = await listen(sandbox, "cron", ["--exec", `touch busy; exec 2>&-; ${gate(sandbox).command}`]);
    expect(await sendAll(alice, "cron", numbered(3))).toEqual(Array(3).fill(DELIVERED));
    await expectFile(sandbox, "busy");
    listener.kill(signal);
    await listener.exited;
    expect(textsOf(await inbox(sandbox, "cron"))).toEqual(numbered(3));
  });

  test("can itself ask, in the listener's name", async ({ sandbox, alice, bob }) => {
    answerAsks(bob, ({ text }) => ({ text: `bob read ${text}` }));
    await listen(sandbox, "relay", ["--exec", "intercom ask bob --as relay"]);
    expect((await alice.ask("relay", { text: "this" })).content.text).toBe("bob read this");
  });

  test("runs once for an ask during which the broker is killed", async ({ sandbox, alice }) => {
    const { command, open } = gate(sandbox);
    await listen(sandbox, "cron", ["--exec", `cat >> seen; ${command}; cat seen`]);
    const answer = alice.ask("cron", { text: "a" });
    await expectFile(sandbox, "seen");
    await sandbox.replaceBroker();
    open();
    expect((await answer).content.text).toBe("a");
    expect((await alice.ask("cron", { text: "b" })).content.text).toBe("ab");
  });

  test.extend({ config: { mailSeconds: 0.3 } })("keeps its mail from expiring", async ({ sandbox, alice }) => {
    const { command, open } = gate(sandbox);
    const listener = await listen(sandbox, "cron", ["--exec", `${command}; cat`]);
    await sendAll(alice, "cron", ["a", "b"]);
    await inbox(sandbox, "away");
    await expectNotice(alice, await alice.send("away", { text: "expires" }), "MAIL_EXPIRED", "away");
    open();
    await eventually(() => expect(listener.printed.stdout).toMatch(/^a\n?b\n?$/));
  });

  test("gives no receipt to a script that sends to it", async ({ sandbox, broker: _ }) => {
    await listen(sandbox, "cron", ["--exec", "cat"]);
    expect(await json(sandbox, ["send", "cron", "hi"])).toMatchObject([{ status: "delivered", confirmed: false }]);
  });
});
