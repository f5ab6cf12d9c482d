import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect } from "vitest";
import { eventually, notBefore } from "./support/assertions.mjs";
import {
  answerAsks,
  expectListed,
  inbox,
  intercom,
  json,
  jsonError,
  onClosedPipe,
  output,
  start,
} from "./support/cli.mjs";
import { CLIENTS, OLD, OURS } from "./support/clients.mjs";
import { names, UUID } from "./support/records.mjs";
import { startSession } from "./support/remote.mjs";
import { test } from "./support/sandbox.mjs";

const ID = expect.stringMatching(UUID);

/** Starts an ask to alice, and waits until she has it. */
async function askAlice(sandbox, alice, ...args) {
  const asking = start(sandbox, ["ask", "alice", "well?", ...args]);
  const [{ from, body }] = await alice.awaitMessages(1);
  return { asking, from, body, reply: (fields) => alice.send(from.id, { replyTo: body.id, ...fields }) };
}

describe.concurrent.for(CLIENTS)("to $name", (kind) => {
  const { test } = kind;

  test("send names who has got a message to a few letters of an id", async ({ sandbox, alice }) => {
    const { code, stderr } = await intercom(sandbox, ["send", alice.sessionId.slice(0, 2), "one"]);
    expect([code, stderr]).toEqual([0, expect.stringContaining('It went to "alice"')]);
    await output(sandbox, ["send", alice.sessionId.slice(0, 8), "two"]);
  });

  test("send says that it delivered", async ({ sandbox, alice }) => {
    expect(await output(sandbox, ["send", "alice", "one"])).toBe("Delivered to alice\n");
    const results = await json(sandbox, ["send", alice.sessionId, "two", "--as", "cron"]);
    expect(results).toEqual([{ id: ID, status: "delivered", confirmed: kind === OURS }]);
    const messages = await alice.takeMessages();
    expect(messages).toMatchObject([
      { from: { name: "cli", cwd: sandbox.home }, body: { content: { text: "one" } } },
      { from: { name: "cron" }, body: { id: results[0].id, content: { text: "two" } } },
    ]);
    for (const { body } of messages) expect(body.expectsReply).toBeFalsy();
  });

  test("send says that it is held, and the session gets it on its return", async ({ sandbox, alice, connect }) => {
    await alice.disconnect();
    expect(await output(sandbox, ["send", "alice", "one"])).toBe("Held for alice\n");
    expect(await json(sandbox, ["send", "alice", "two"])).toEqual([{ id: ID, status: "held", confirmed: false }]);
    const mail = await (await connect("alice")).awaitMessages(2);
    expect(mail.map(({ body }) => body.content.text)).toEqual(["one", "two"]);
  });

  test.for([[[]], [["--as", "cron"]]])("ask %j prints the reply alone", async ([as], { sandbox, alice }) => {
    answerAsks(alice, ({ text }) => ({ text: `${text} pong` }));
    expect(await output(sandbox, ["ask", "alice", "ping", ...as])).toBe("ping pong");
  });

  test("ask fails when its recipient leaves", async ({ sandbox, alice }) => {
    const { asking } = await askAlice(sandbox, alice);
    await alice.disconnect();
    expect(await asking.exited).toMatchObject({ code: 1, stdout: "", stderr: expect.stringContaining("alice") });
  });
});

describe.concurrent("ask", () => {
  test("--json prints the whole reply", async ({ sandbox, alice }) => {
    const { asking, body, reply } = await askAlice(sandbox, alice, "--json");
    const attachments = [{ type: "snippet", name: "a.rs", content: "fn a() {}", language: "rust" }];
    const { id } = await reply({ text: "yes", attachments });
    expect(JSON.parse((await asking.exited).stdout)).toEqual({
      id,
      timestamp: expect.any(Number),
      from: { id: alice.sessionId, name: "alice", group: "default", cwd: "/project" },
      text: "yes",
      expectsReply: false,
      attachments,
      replyTo: body.id,
    });
  });

  test("a replyError goes to stderr, with exit code 1", async ({ sandbox, alice }) => {
    answerAsks(alice, () => ({ text: "", replyError: "out of tokens" }));
    const stderr = expect.stringContaining("out of tokens");
    expect(await intercom(sandbox, ["ask", "alice", "well?"])).toMatchObject({ code: 1, stdout: "", stderr });
    const error = await jsonError(sandbox, ["ask", "alice", "well?"]);
    expect(error).toEqual({ exit: 1, code: "REPLY_ERROR", message: stderr });
  });

  test.for(["0.4", "0.4s", "400ms"])("--timeout %s ends it with 4", async (time, { sandbox, alice: _ }) => {
    const error = await notBefore(400, () => jsonError(sandbox, ["ask", "alice", "well?", "--timeout", time]));
    expect(error).toMatchObject({ exit: 4, code: "TIMEOUT" });
  });

  test("takes times as people write them", async ({ sandbox, alice }) => {
    answerAsks(alice);
    for (const time of ["30s", "1.5m", "1h 30m", "2d", "45"]) {
      expect(await output(sandbox, ["ask", "alice", time, "--timeout", time])).toBe(time);
    }
  });

  test("is not answered by another message, which stays in the inbox", async ({ sandbox, alice }) => {
    const { asking, from, reply } = await askAlice(sandbox, alice, "--as", "cron");
    await alice.send(from.id, { text: "by the way" });
    await reply({ text: "yes" });
    expect(await asking.exited).toMatchObject({ code: 0, stdout: "yes" });
    expect(await inbox(sandbox, "cron")).toMatchObject([{ text: "by the way" }]);
  });

  test.for([[[]], [["--as", "cron"]]])(
    "%j: several at once get their own replies",
    async ([as], { sandbox, alice }) => {
      const questions = ["a", "b", "c", "d"];
      const answers = Promise.all(questions.map((text) => output(sandbox, ["ask", "alice", text, ...as])));
      for (const { from, body } of (await alice.awaitMessages(4)).reverse()) {
        await alice.send(from.id, { text: body.content.text, replyTo: body.id });
      }
      expect(await answers).toEqual(questions);
    },
  );

  test("Ctrl-C withdraws it, and a late reply goes to the inbox", async ({ sandbox, alice }) => {
    const { asking, body, reply } = await askAlice(sandbox, alice, "--as", "cron");
    await expectListed(sandbox, "cron", { waitsFor: [{ name: "alice", messageId: body.id }] });
    asking.kill("SIGINT");
    expect(await asking.exited).toMatchObject({ code: 130, stdout: "" });
    expect(await reply({ text: "late" })).toMatchObject({ queued: true });
    await expectListed(sandbox, "cron", { waitsFor: [], heldMail: 1 });
    expect(await inbox(sandbox, "cron")).toMatchObject([{ text: "late", replyTo: body.id }]);
  });

  test("without --as, a late reply is kept for the name cli", async ({ sandbox, alice }) => {
    const { asking, reply } = await askAlice(sandbox, alice, "--timeout", "2");
    expect(await asking.exited).toMatchObject({ code: 4, stdout: "" });
    expect(await reply({ text: "late" })).toMatchObject({ queued: true });
    expect(await inbox(sandbox, "cli")).toMatchObject([{ text: "late" }]);
  });

  test("leaves mail that waits for its name alone", async ({ sandbox, alice }) => {
    await inbox(sandbox, "cron");
    await alice.send("cron", { text: "earlier" });
    answerAsks(alice);
    await output(sandbox, ["send", "alice", "hi", "--as", "cron"]);
    expect(await output(sandbox, ["ask", "alice", "echo", "--as", "cron"])).toBe("echo");
    expect(await inbox(sandbox, "cron")).toMatchObject([{ text: "earlier" }]);
  });

  test("outlasts a kill -9 of the broker", async ({ sandbox, alice }) => {
    const { asking, reply } = await askAlice(sandbox, alice, "--as", "cron");
    await sandbox.replaceBroker();
    await expectListed(sandbox, "cron", { waitsFor: [{ name: "alice" }] });
    await reply({ text: "still here" });
    expect(await asking.exited).toMatchObject({ code: 0, stdout: "still here", stderr: "" });
    expect(await alice.takeTexts()).toEqual([]);
    expect(await inbox(sandbox, "cron")).toEqual([]);
  });
});

test.concurrent("send to a stopped session is delivered, but not confirmed", async ({ sandbox, broker: _ }) => {
  (await startSession(sandbox, "worker")).signal("SIGSTOP");
  expect(await json(sandbox, ["send", "worker", "hi"])).toEqual([{ id: ID, status: "delivered", confirmed: false }]);
});

describe.concurrent.for(["send", "ask"])("%s exits with 3", (command) => {
  test("for an unknown target, and names the nearest", async ({ sandbox, alice: _ }) => {
    const stderr = expect.stringContaining("alice");
    expect(await intercom(sandbox, [command, "alcie", "hi"])).toMatchObject({ code: 3, stdout: "", stderr });
    expect(await jsonError(sandbox, [command, "nobody", "hi"])).toMatchObject({ exit: 3, code: "NOT_FOUND" });
  });

  test("for namesakes, and gives their ids", async ({ sandbox, alice, connect }) => {
    await connect("alice");
    const message = expect.stringContaining(alice.sessionId.slice(0, 8));
    expect(await jsonError(sandbox, [command, "alice", "hi"])).toEqual({ exit: 3, code: "AMBIGUOUS", message });
  });
});

describe.concurrent("the command line", () => {
  test.for([
    [["send"]],
    [["send", "alice"]],
    [["send", "alice", ""]],
    [["send", "alice", "-x"]],
    [["send", "alice", "one", "two"]],
    [["send", "alice", "hi", "--as", " "]],
    [["ask", "alice", "hi", "--timeout", "soon"]],
    [["ask", "alice", "hi", "--timeout=-5s"]],
    [["listen"]],
    [["inbox"]],
    [["reply"]],
    [["log", "--since", "whenever"]],
    [["completions", "cmd"]],
  ])("%j is wrong usage, and starts no broker", async ([args], { sandbox }) => {
    expect(await intercom(sandbox, args)).toMatchObject({ code: 2, stdout: "", stderr: expect.stringMatching(/\w/) });
    expect(existsSync(sandbox.pidPath)).toBe(false);
  });

  test.for(["send alice", "ask alice hi --timeout soon"])(
    "--json reports wrong usage: %s",
    async (line, { sandbox }) => {
      expect(await jsonError(sandbox, line.split(" "))).toMatchObject({ exit: 2 });
    },
  );

  test.for([
    [["list"], 0],
    [["send", "alice", "hi"], 3],
    [["ask", "alice", "hi"], 3],
    [["inbox", "--as", "cron"], 0],
  ])("%j starts a broker that outlives it", async ([args, code], { sandbox }) => {
    expect(await intercom(sandbox, args)).toMatchObject({ code });
    expect(names(await (await sandbox.connect("alice")).listSessions())).toEqual(["alice"]);
  });

  test("--agent-dir wins over the environment, and may be relative", async ({ sandbox }) => {
    const other = sandbox.another();
    await output(sandbox, ["list", "--agent-dir", "agent"], { cwd: other.home });
    const alice = await other.connect("alice");
    await output(sandbox, ["send", "alice", "hi", "--agent-dir", other.agentDir]);
    expect(await alice.takeTexts()).toEqual(["hi"]);
    expect(existsSync(sandbox.agentDir)).toBe(false);
  });

  test("an agent directory that cannot be used is named", async ({ sandbox }) => {
    const file = join(sandbox.home, "a-file");
    writeFileSync(file, "");
    const error = await jsonError(sandbox, ["list", "--agent-dir", file]);
    expect(error).toMatchObject({ exit: 1, message: expect.stringContaining(file) });
  });

  const both = { ATOMIC_INTERCOM_GROUP: "atomic", PI_INTERCOM_GROUP: "pi" };
  test.for([
    ["flag", ["--group", "flag"], both],
    ["atomic", [], both],
    ["pi", [], { PI_INTERCOM_GROUP: "pi" }],
    ["config", [], {}],
  ])("the group comes from: %s", async ([group, args, env], { sandbox, connect }) => {
    sandbox.write("config.json", '{"group": "config"}');
    const alice = await connect("alice", { group });
    await output(sandbox, ["send", "alice", "hi", ...args], { env });
    expect(await alice.takeMessages()).toMatchObject([{ from: { group } }]);
    expect(await intercom(sandbox, ["send", "alice", "hi", "--group", "default"], { env })).toMatchObject({ code: 3 });
  });

  test.for(["bash", "zsh", "fish", "elvish", "powershell"])("completes for %s", async (shell, { sandbox }) => {
    const script = await output(sandbox, ["completions", shell]);
    for (const word of ["listen", "mermaid", "agent-dir"]) expect(script).toContain(word);
  });

  test.for([
    [["list", "--json"]],
    [["send", "alice", "hi"]],
    [["ask", "alice", "hi"]],
    [["log"]],
    [["top", "--json"]],
    [["completions", "zsh"]],
    [["--help"]],
  ])("%j is quiet on a closed pipe", async ([args], { sandbox, alice }) => {
    answerAsks(alice);
    await eventually(async () => expect(await output(sandbox, ["log"])).toContain("alice"));
    expect(await onClosedPipe(sandbox, args)).toMatchObject({ code: 0, stderr: "" });
  });
});

OLD.test.concurrent("a script is an ordinary sender to an old client", async ({ sandbox, alice }) => {
  await output(sandbox, ["send", "alice", "hi", "--as", "cron"]);
  const [{ from }] = await alice.takeMessages();
  const [string, number] = [expect.any(String), expect.any(Number)];
  expect(from).toMatchObject({ id: string, cwd: string, model: string, pid: number });
  expect(from).toMatchObject({ startedAt: number, lastActivity: number });
});
