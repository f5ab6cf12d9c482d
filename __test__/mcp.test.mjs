import { countTokens } from "gpt-tokenizer";
import { describe, expect } from "vitest";
import { eventually, rejection } from "./support/assertions.mjs";
import { expectListed, jsonLines, start } from "./support/cli.mjs";
import { DELIVERED, sendAll } from "./support/clients.mjs";
import { intercom } from "./support/host.mjs";
import { fire, startServer, test } from "./support/mcp.mjs";
import { names, numbered, texts } from "./support/records.mjs";
import { EXECUTABLE, IS_WINDOWS } from "./support/sandbox.mjs";

const WAIT = { waitSeconds: 30 };
const BRIEFLY = { waitSeconds: 1 };
/** What every host passes on whole, from a hook or a tool. */
const HOST_LIMIT_BYTES = 10_000;

/** Resolves once the message is in the server's inbox. */
async function post(client, text, to = "claude") {
  expect(await client.send(to, { text, confirm: true })).toMatchObject(DELIVERED);
}

describe("tools", () => {
  test("there are nine, with schemas that every model API takes", async ({ claude }) => {
    const { tools } = await claude.listTools();
    expect(names(tools).sort()).toEqual(["ask", "cancel", "claim", "inbox", "join", "list", "reply", "send", "status"]);
    for (const { description } of tools) expect(description).toMatch(/\w/);
    expect(JSON.stringify(tools)).not.toMatch(/"\$ref"|"null"|"format"/);
  });

  test.for(["--as", "--host"])(
    "with %s, they and the instructions stay under 1,300 tokens",
    async (flag, { sandbox, broker: _ }) => {
      const host = await startServer(sandbox, ["mcp", flag, "claude"]);
      const { tools } = await host.listTools();
      const shown = tools.map(({ name, description, inputSchema }) => ({ name, description, inputSchema }));
      expect(countTokens(JSON.stringify(shown) + host.getInstructions())).toBeLessThan(1300);
    },
  );

  test("arguments that a host adds are ignored", async ({ claude, alice }) => {
    await claude.call("send", { to: "alice", text: "hi", wait_for_previous: true });
    expect(await alice.takeTexts()).toEqual(["hi"]);
  });

  test("a send to an asker names the ask that waits", async ({ claude, alice }) => {
    await alice.send("claude", { text: "well?", expectsReply: true, messageId: "the-ask" });
    expect(await claude.call("send", { to: "alice", text: "unrelated" })).not.toHaveProperty("note");
    await claude.takeTexts(WAIT);
    expect((await claude.call("send", { to: "Alice", text: "yes" })).note).toMatch(/reply tool.*the-ask/);
    expect(await alice.takeTexts()).toEqual(["unrelated", "yes"]);
  });

  test("a send to a command that asks is its reply", async ({ sandbox, claude }) => {
    const asking = intercom(sandbox, ["ask", "claude", "well?"]);
    const [ask] = (await claude.call("inbox", WAIT)).messages;
    expect((await claude.call("send", { to: ask.from.name, text: "yes" })).note).toContain(ask.id);
    expect(await asking).toMatchObject({ code: 0, stdout: "yes" });
  });

  test("a cancelled ask is withdrawn", async ({ sandbox, claude, serve }) => {
    const codex = await serve("codex");
    const controller = new AbortController();
    const asking = claude.call("ask", { to: "codex", text: "deploy" }, { signal: controller.signal });
    await codex.awaitUnread(1);
    controller.abort();
    await rejection(asking);
    await expectListed(sandbox, "claude", { waitsFor: [] });
    expect(await codex.takeTexts()).toEqual([]);
  });

  test("urgent mail ends the wait of an ask", async ({ claude, alice }) => {
    const asking = claude.call("ask", { to: "alice", text: "well?" });
    await alice.awaitMessages(1);
    await alice.send("claude", { text: "STOP", priority: "urgent" });
    expect(await asking).toMatchObject({ status: "waiting", note: expect.stringContaining("Urgent mail"), unread: 1 });
  });

  test("a whole conversation, with an ask that outlasts one call", async ({ claude, alice }) => {
    const { self, sessions } = await claude.call("list");
    expect(self).toEqual({ id: expect.any(String), name: "claude", group: "default" });
    expect(sessions).toContainEqual(expect.objectContaining({ id: alice.sessionId, name: "alice", connected: true }));
    expect(await alice.listSessions()).toContainEqual(expect.objectContaining({ id: self.id, name: "claude" }));

    const sent = await claude.call("send", { to: "alice", text: "hello" });
    expect(sent).toMatchObject({ status: "delivered", confirmed: true, unread: 0 });
    expect(await alice.awaitMessages(1)).toMatchObject([
      { from: { id: self.id, name: "claude" }, body: { id: sent.id, content: { text: "hello" } } },
    ]);

    const answer = alice.ask("claude", { text: "which branch?" });
    const { messages } = await claude.call("inbox", WAIT);
    expect(messages).toEqual([
      {
        id: expect.any(String),
        timestamp: expect.any(Number),
        from: { id: alice.sessionId, name: "alice", group: "default", cwd: "/project" },
        text: "which branch?",
        expectsReply: true,
      },
    ]);
    expect(await claude.call("reply", { messageId: messages[0].id, text: "main" })).toMatchObject({
      status: "delivered",
    });
    expect((await answer).content.text).toBe("main");
    await alice.takeEvents();

    const { id, status } = await claude.call("ask", { to: "alice", text: "may I push?", ...BRIEFLY });
    expect(status).toBe("waiting");
    await post(alice, "unrelated");
    expect(await claude.call("inbox", { replyTo: id, ...BRIEFLY })).toMatchObject({ messages: [], unread: 1 });
    const waiting = claude.call("inbox", { replyTo: id, ...WAIT });
    const [{ from, body }] = await alice.awaitMessages(1);
    expect(body).toMatchObject({ id, expectsReply: true });
    await alice.reply(from, body, { text: "yes" });
    expect(await waiting).toMatchObject({ messages: [{ replyTo: id, text: "yes" }], unread: 1 });
    expect(await claude.takeTexts()).toEqual(["unrelated"]);
  });

  test("three asks at once, answered in reverse, each get their own reply", async ({ claude, alice }) => {
    const asks = numbered(3).map((text) => claude.call("ask", { to: "alice", text }));
    for (const { from, body } of (await alice.awaitMessages(3)).reverse()) {
      await alice.reply(from, body, { text: `re ${body.content.text}` });
    }
    const results = await Promise.all(asks);
    expect(results).toMatchObject(
      results.map(({ id }, index) => ({ status: "answered", reply: { replyTo: id, text: `re ${index}` } })),
    );
    expect(await claude.call("inbox")).toMatchObject({ messages: [], unread: 0 });
  });

  test("two agents that ask each other do not stall", async ({ claude, serve }) => {
    const codex = await serve("codex");
    async function converse(host, to) {
      // The client gives up before the server's own 45 s would end the wait.
      const { id, status } = await host.call("ask", { to, text: `for ${to}` }, { timeout: 30_000 });
      expect(status).toBe("waiting");
      return id;
    }
    const ids = await Promise.all([converse(claude, "codex"), converse(codex, "claude")]);
    const questions = [await claude.call("inbox", WAIT), await codex.call("inbox", WAIT)];
    for (const [index, host] of [claude, codex].entries()) {
      const [{ id, text }] = questions[index].messages;
      await host.call("reply", { messageId: id, text: `re ${text}` });
    }
    expect(await claude.takeTexts({ replyTo: ids[0], ...WAIT })).toEqual(["re for codex"]);
    expect(await codex.takeTexts({ replyTo: ids[1], ...WAIT })).toEqual(["re for claude"]);
  });

  test("an ask fails when its recipient leaves, and a send is then held", async ({ claude, alice, connect }) => {
    const failure = claude.failure("ask", { to: "alice", text: "well?" });
    await alice.awaitMessages(1);
    await alice.disconnect();
    expect(await failure).toEqual({ code: "RECIPIENT_LEFT", message: expect.stringContaining("alice") });
    expect(await claude.call("send", { to: "alice", text: "later" })).toMatchObject({ status: "held", unread: 0 });
    expect(texts(await (await connect("alice")).awaitMessages(1))).toEqual(["later"]);
  });

  test("text and attachments arrive unchanged, both ways", async ({ claude, alice }) => {
    const text = "漢字 🙂 \u001b[0m\r\n".repeat(45_000);
    const attachments = [
      { name: "a.rs", content: "fn main() {}\r\n", language: "rust" },
      { name: "empty", content: "" },
    ];
    const asked = claude.call("ask", { to: "alice", text, attachments });
    const [{ from, body }] = await alice.awaitMessages(1);
    expect(body.content).toMatchObject({ text, attachments });
    await alice.reply(from, body, body.content);
    expect((await asked).reply).toMatchObject(body.content);
  });

  test("every result counts the mail, and a channel notification hints at it", async ({ claude, alice }) => {
    expect(claude.getServerCapabilities().experimental).toEqual({ "claude/channel": {} });
    await sendAll(alice, "claude", numbered(2));
    await claude.awaitUnread(2);
    expect((await claude.call("send", { to: "alice", text: "hi" })).unread).toBe(2);
    const refused = await claude.callTool({ name: "send", arguments: { to: "nobody", text: "hi" } });
    expect(refused).toMatchObject({ isError: true, structuredContent: { unread: 2 } });

    await eventually(() => expect(claude.notifications).not.toEqual([]));
    const [{ method, params }] = claude.notifications;
    expect([method, params.content]).toEqual(["notifications/claude/channel", expect.stringContaining("inbox")]);
    for (const pair of Object.entries(params.meta ?? {})) {
      expect(pair).toEqual([expect.stringMatching(/^\w+$/), expect.any(String)]);
    }
    expect(await claude.call("inbox")).toMatchObject({ messages: [{ text: "0" }, { text: "1" }], unread: 0 });
  });

  test.for([0, 300])("much mail of %i characters comes in parts that no host cuts", async (size, { claude, alice }) => {
    const sent = numbered(100, "漢".repeat(size));
    await sendAll(alice, "claude", sent);
    await claude.awaitUnread(sent.length);
    const got = [];
    while (got.length < sent.length) {
      const result = await claude.call("inbox");
      expect(result.messages).not.toEqual([]);
      expect(Buffer.byteLength(JSON.stringify(result))).toBeLessThan(HOST_LIMIT_BYTES);
      got.push(...result.messages.map(({ text }) => text));
      expect(result.unread).toBe(sent.length - got.length);
    }
    expect(got).toEqual(sent);
  });

  test("join with a group keeps the inbox, and with a name opens another", async ({
    claude,
    alice,
    connect,
    serve,
  }) => {
    const carol = await connect("carol", { group: "red" });
    await post(alice, "before");
    expect(await claude.call("join", { group: "red" })).toMatchObject({ self: { name: "claude", group: "red" } });
    expect(names(await alice.listSessions())).toEqual(["alice"]);
    expect(names((await claude.call("list")).sessions)).not.toContain("alice");
    expect(names((await claude.call("list", { all: true })).sessions)).toContain("alice");
    await post(carol, "after");
    expect(await claude.takeTexts()).toEqual(["before", "after"]);

    await post(carol, "for the old name");
    expect(await claude.call("join", { name: "tester" })).toMatchObject({ self: { name: "tester", group: "red" } });
    await post(carol, "for the new name", "tester");
    expect(await claude.takeTexts()).toEqual(["for the new name"]);
    expect(await (await serve("claude")).takeTexts(WAIT)).toEqual(["for the old name"]);
  });

  test("a server whose name is in use works after join, or once it is free", async ({ sandbox, claude, alice }) => {
    const [second, third] = await Promise.all([1, 2].map(() => startServer(sandbox, ["mcp", "--as", "claude"])));
    await post(alice, "kept");
    expect(await second.failure("inbox")).toEqual({ code: "ID_IN_USE", message: expect.stringContaining("join") });
    expect((await second.call("join", { name: "other" })).self.name).toBe("other");
    expect((await second.failure("join", { name: "claude" })).code).toBe("ID_IN_USE");
    expect((await second.call("list")).self.name).toBe("other");
    await claude.close();
    await third.awaitUnread(1);
    expect(await third.takeTexts()).toEqual(["kept"]);
  });

  test("bad arguments fail in a result that the model can read", async ({ claude, alice }) => {
    for (const [name, args, reason] of [
      ["send", { text: "hi" }, /\bto\b/],
      ["send", { to: "alice", text: 7 }, /string/],
      ["send", { to: "alice", text: "" }, /text/],
      ["send", { to: "alice", text: "hi", attachments: [{ name: "a" }] }, /content/],
      ["ask", { to: "nobody", text: "hi" }, /nobody|not found/],
      ["reply", { messageId: "0123456789", text: "hi" }, /0123456789/],
      ["inbox", { waitSeconds: "soon" }, /soon|waitSeconds/],
      ["join", { group: " " }, /group/i],
      ["join", { name: " " }, /name/i],
    ]) {
      expect.soft((await claude.failure(name, args)).message).toMatch(reason);
    }
    expect(await alice.takeTexts()).toEqual([]);
    expect((await claude.call("list")).self).toMatchObject({ name: "claude", group: "default" });
  });
});

describe("mail survives", () => {
  test.for(["close", "kill"])("the server's %s, unless it was delivered", async (end, { claude, alice, serve }) => {
    await post(alice, "read");
    expect(await claude.takeTexts()).toEqual(["read"]);
    await post(alice, "unread");
    await claude.awaitUnread(1);
    await claude[end]();
    await eventually(async () => expect(names(await alice.listSessions())).toEqual(["alice"]));
    expect(await alice.send("claude", { text: "held" })).toMatchObject({ queued: true });
    const next = await serve("claude");
    await next.awaitUnread(2);
    expect(await next.takeTexts()).toEqual(["unread", "held"]);
  });

  test("cancelled calls", async ({ claude, alice }) => {
    const controller = new AbortController();
    const options = { signal: controller.signal };
    const calls = [claude.call("inbox", WAIT, options), claude.call("ask", { to: "alice", text: "well?" }, options)];
    await alice.awaitMessages(1);
    controller.abort();
    await Promise.all(calls.map(rejection));
    await claude.call("list");
    await post(alice, "kept");
    expect(await claude.takeTexts(WAIT)).toEqual(["kept"]);
  });

  test("a killed broker, as does an open ask", async ({ sandbox, claude, alice }) => {
    await post(alice, "kept");
    const asked = claude.call("ask", { to: "alice", text: "well?" });
    const [{ from, body }] = await alice.awaitMessages(1);
    await sandbox.replaceBroker();
    await alice.reply(from, body, { text: "yes" });
    expect((await asked).reply.text).toBe("yes");
    expect(await claude.call("inbox", WAIT)).toMatchObject({ messages: [{ text: "kept" }], unread: 0 });
  });

  test("an exit, if it is a reply that no call waited for", async ({ sandbox, claude, alice }) => {
    const { id } = await claude.call("ask", { to: "alice", text: "well?", waitSeconds: 0 });
    const [{ from, body }] = await alice.awaitMessages(1);
    await alice.reply(from, body, { text: "yes" });
    await claude.awaitUnread(1);
    await claude.close();
    const { stdout } = await intercom(sandbox, ["inbox", "--as", "claude", "--json"]);
    expect(JSON.parse(stdout)).toMatchObject({ replyTo: id, text: "yes" });
  });
});

describe("a hook", () => {
  const startHook = (sandbox) => sandbox.start(EXECUTABLE, ["inbox", "--as", "claude", "--hook"]);

  async function hook(sandbox, name, fields) {
    const { stdout, ...end } = await fire(startHook(sandbox), { hook_event_name: name, ...fields });
    expect(end).toEqual({ code: 0, signal: null, stderr: "" });
    return stdout && JSON.parse(stdout);
  }

  test("prints the shape that its event takes, once", async ({ sandbox, claude, alice }) => {
    const mail = expect.stringMatching(/alice.*the build is green/s);
    for (const name of ["Stop", "AfterAgent"]) {
      await post(alice, "the build is green");
      expect(await hook(sandbox, name)).toEqual({ decision: "block", reason: mail });
    }
    for (const name of ["SessionStart", "UserPromptSubmit", "PostToolUse", "BeforeAgent", "AfterTool"]) {
      await post(alice, "the build is green");
      expect(await hook(sandbox, name)).toEqual({
        hookSpecificOutput: { hookEventName: name, additionalContext: mail },
      });
    }
    expect(await hook(sandbox, "Stop")).toBe("");
    expect(await claude.call("inbox")).toMatchObject({ messages: [], unread: 0 });
  });

  test.for(["the reply tool", "intercom reply"])(
    "hands over an ask for %s",
    async (how, { sandbox, claude, alice }) => {
      const answer = alice.ask("claude", { text: "which branch?" });
      await claude.awaitUnread(1);
      const [{ messageId }] = (await claude.call("list")).sessions.find(({ name }) => name === "alice").waitsFor;
      expect((await hook(sandbox, "Stop")).reason).toContain(messageId);
      if (how === "the reply tool") await claude.call("reply", { messageId, text: "main" });
      else expect(await intercom(sandbox, ["reply", messageId, "main"])).toMatchObject({ code: 0 });
      expect((await answer).content.text).toBe("main");
    },
  );

  test("works after the server has joined another group", async ({ sandbox, claude, connect }) => {
    await claude.call("join", { group: "red" });
    await post(await connect("carol", { group: "red" }), "from red");
    expect((await hook(sandbox, "Stop")).reason).toContain("from red");
  });

  test("leaves what a host would cut for the next time", async ({ sandbox, claude, alice }) => {
    await sendAll(alice, "claude", numbered(3, "漢".repeat(2000)));
    await claude.awaitUnread(3);
    expect(Buffer.byteLength((await hook(sandbox, "Stop")).reason)).toBeLessThan(HOST_LIMIT_BYTES);
    await claude.awaitUnread(2);
  });

  test("fetches nothing that the main agent would not see, and never blocks", async ({ sandbox, claude, alice }) => {
    await post(alice, "kept");
    expect(await hook(sandbox, "PostToolUse", { agent_id: "a1" })).toBe("");
    for (const event of [{ hook_event_name: "SessionEnd" }, { hook_event_name: "SubagentStop" }, {}, "", "not JSON"]) {
      const { code, stdout } = await fire(startHook(sandbox), event);
      expect([stdout, code === 2]).toEqual(["", false]);
    }
    expect(await claude.takeTexts()).toEqual(["kept"]);
  });
});

describe("the process", () => {
  test("speaks the revision that has no handshake", async ({ sandbox, alice }) => {
    const server = start(sandbox, ["mcp", "--as", "claude"], { input: null });
    const _meta = {
      "io.modelcontextprotocol/protocolVersion": "2026-07-28",
      "io.modelcontextprotocol/clientInfo": { name: "test-host", version: "1.0.0" },
      "io.modelcontextprotocol/clientCapabilities": {},
    };
    const call = { _meta, name: "send", arguments: { to: "alice", text: "hi" } };
    server.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params: call })}\n`);
    await eventually(() =>
      expect(jsonLines(server.printed.stdout)).toMatchObject([{ id: 1, result: { isError: false } }]),
    );
    expect(await alice.takeTexts()).toEqual(["hi"]);
  });

  test("takes a discovery probe first, and exits when stdin closes during a wait", async ({ sandbox, alice }) => {
    const server = sandbox.start(EXECUTABLE, ["mcp", "--as", "claude"]);
    const write = (frame) => server.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", ...frame })}\n`);
    const clientInfo = { name: "test-host", version: "1.0.0" };
    // Claude Code and Codex open with this, and fall back to `initialize`.
    const _meta = {
      "io.modelcontextprotocol/protocolVersion": "2026-07-28",
      "io.modelcontextprotocol/clientInfo": clientInfo,
      "io.modelcontextprotocol/clientCapabilities": {},
    };
    write({ id: 0, method: "server/discover", params: { _meta } });
    write({ id: 1, method: "initialize", params: { protocolVersion: "2025-06-18", capabilities: {}, clientInfo } });
    write({ method: "notifications/initialized" });
    write({ id: 2, method: "tools/call", params: { name: "ask", arguments: { to: "alice", text: "well?" } } });
    await alice.awaitMessages(1);
    server.stdin.end();
    expect(await server.exited).toMatchObject({ code: 0, stderr: "" });
  });

  // Windows has no `env`, and gives every process some variables.
  test.skipIf(IS_WINDOWS)("needs no environment with --agent-dir, and starts a broker", async ({ sandbox }) => {
    const args = ["-i", EXECUTABLE, "mcp", "--as", "codex", "--group", "red", "--agent-dir", sandbox.agentDir];
    const codex = await startServer(sandbox, args, { command: "env" });
    await codex.call("list");
    await post(await sandbox.connect("carol", { group: "red" }), "hello", "codex");
    expect(await codex.takeTexts()).toEqual(["hello"]);
  });
});
