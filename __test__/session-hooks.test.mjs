// A session's status and mail, through the hooks that setup installs. The real hosts are in hosts/.
import { join } from "node:path";
import { describe, expect } from "vitest";
import { expectListed, intercom, json } from "./support/cli.mjs";
import { openSession, startInboxSocket } from "./support/hook-host.mjs";
import { writeTree } from "./support/host.mjs";
import { test as base } from "./support/sandbox.mjs";
import { expectStatus } from "./support/states.mjs";

async function open(sandbox, host, options) {
  const session = await openSession(sandbox, host, options);
  await expectListed(sandbox, `${host}-shop`, { connected: true });
  return session;
}

const test = base.extend({
  gemini: async ({ sandbox, broker: _ }, use) => use(await open(sandbox, "gemini")),
  socket: async ({ sandbox }, use) => use(await startInboxSocket(sandbox)),
  claude: async ({ sandbox, socket, broker: _ }, use) => use(await open(sandbox, "claude", { env: socket.env })),
});

/** Sends, and waits until the session's server knows. */
async function deliver(sender, session, options) {
  const before = await session.call("list");
  const sent = await sender.send(before.self.name, options);
  await session.awaitUnread(before.unread + 1);
  return sent;
}

describe("status", () => {
  test("follows a turn", async ({ sandbox, claude }) => {
    const steps = [
      ["UserPromptSubmit", {}, "working"],
      ["PreToolUse", { tool_name: "Bash" }, "tool:Bash"],
      ["PermissionRequest", { tool_name: "Bash" }, "blocked · permission prompt"],
      ["PostToolUse", { tool_name: "Bash" }, "working"],
      ["PreToolUse", { tool_name: "mcp__plugin_intercom_intercom__ask" }, "tool:intercom"],
      ["Stop", {}, "idle"],
      ["PermissionRequest", { agent_id: "background" }, "blocked · permission prompt"],
      ["PostToolUse", { agent_id: "background" }, "idle"],
    ];
    for (const [event, fields, status] of steps) {
      await claude.hook(event, fields);
      await expectListed(sandbox, "claude-shop", { status });
    }
  });

  test("is taken from Claude Code after an interruption, of which no hook tells", async ({ sandbox, claude }) => {
    await claude.hook("UserPromptSubmit");
    await expectListed(sandbox, "claude-shop", { status: "working" });
    writeTree(sandbox.home, { [`.claude/sessions/${claude.transport.pid}.json`]: '{"status":"idle"}' });
    await expectListed(sandbox, "claude-shop", { status: "idle" });
  });

  test("tells whoever sends to or asks a session that cannot answer now", async ({
    sandbox,
    alice,
    gemini,
    claude,
  }) => {
    const note = "gemini-shop is idle and cannot be woken. It reads its mail at its next turn.";
    await expectListed(sandbox, "gemini-shop", { status: "idle · cannot be woken" });
    expect(await json(sandbox, ["send", "gemini-shop", "hi"])).toMatchObject([{ status: "delivered", note }]);
    expect(await intercom(sandbox, ["send", "gemini-shop", "hi"])).toMatchObject({
      code: 0,
      stderr: `intercom: ${note}\n`,
    });
    expect((await intercom(sandbox, ["ask", "gemini-shop", "hi", "--timeout", "1s"])).stderr).toContain(note);
    await expectStatus(alice, await alice.send("gemini-shop", { text: "hi" }), { note });
    expect(await claude.call("ask", { to: "gemini-shop", text: "hi" })).toMatchObject({
      status: "waiting",
      note: expect.stringContaining(note),
    });

    await gemini.hook("Notification", { notification_type: "ToolPermission" });
    await expectListed(sandbox, "gemini-shop", { status: "blocked · permission prompt · cannot be woken" });
    expect((await claude.call("send", { to: "gemini-shop", text: "hi" })).note).toContain("permission prompt");
  });
});

describe("Gemini CLI", () => {
  test("gets words only in a tool's result, and one hint elsewhere", async ({ alice, gemini }) => {
    const sent = await deliver(alice, gemini, { text: "the words" });
    const hint = "Intercom: 1 unread from other agents. Call the mcp_intercom_inbox tool now.";
    expect(await gemini.hook("AfterAgent")).toEqual({ decision: "block", reason: hint });
    expect(await gemini.hook("AfterAgent")).toBeUndefined();
    expect(await gemini.hears("BeforeAgent")).toBe(hint);
    await expectStatus(alice, sent, "delivered");
    expect(await gemini.hears("AfterTool")).toContain("> the words");
    await expectStatus(alice, sent, "delivered");
    await gemini.hook("BeforeModel");
    await expectStatus(alice, sent, "read");
  });

  test("leaves mail unread if its user interrupts the tool whose result has it", async ({ alice, gemini }) => {
    await deliver(alice, gemini, { text: "the words" });
    expect(
      await gemini.hook("AfterTool", { tool_response: { returnDisplay: "Command cancelled by user." } }),
    ).toBeUndefined();
    expect(await gemini.hears("AfterTool")).toContain("the words");
    expect(await gemini.hears("BeforeAgent")).toContain("1 unread");
    expect(await gemini.takeTexts()).toEqual(["the words"]);
  });

  test("ends its turn although fyi mail waits", async ({ alice, gemini }) => {
    await deliver(alice, gemini, { text: "by the way", priority: "fyi" });
    expect(await gemini.hook("AfterAgent")).toBeUndefined();
  });

  test("keeps mail and the name from a subagent", async ({ alice, gemini }) => {
    await gemini.hook("BeforeTool", { tool_name: "invoke_agent" });
    await deliver(alice, gemini, { text: "for the parent" });
    expect(await gemini.hook("AfterTool", { tool_name: "read_file" })).toBeUndefined();
    for (const tool of ["inbox", "join"]) {
      expect(await gemini.hook("BeforeTool", { tool_name: `mcp_intercom_${tool}` })).toMatchObject({
        decision: "block",
      });
    }
    expect(await gemini.hears("AfterTool", { tool_name: "invoke_agent" })).toContain("for the parent");
  });
});

describe("Claude Code", () => {
  test("is woken, and its mail is read only when the host takes it in", async ({ alice, claude, socket }) => {
    await deliver(alice, claude, { text: "no hurry", priority: "fyi" });
    expect(socket.texts).toEqual([]);
    const sent = await alice.send("claude-shop", { text: "wake up" });
    const prompt = await socket.next();
    expect(prompt).toMatch(/mcp__plugin_intercom_intercom__reply.*> no hurry.*> wake up/s);
    await expectStatus(alice, sent, "delivered");
    expect(await claude.hook("UserPromptSubmit", { prompt })).toBeUndefined();
    await expectStatus(alice, sent, "read");
  });

  test("never takes in what was withdrawn in its queue, and gets the rest again", async ({ alice, claude, socket }) => {
    await claude.hook("PreToolUse", { tool_name: "Bash" });
    const withdrawn = await deliver(alice, claude, { text: "deploy" });
    await deliver(alice, claude, { text: "review" });
    expect(socket.texts).toEqual([]);
    await claude.hook("PostToolUse", { tool_name: "Bash" });
    const prompt = await socket.next();
    expect(await alice.cancel(withdrawn.id)).toMatchObject({ cancelled: true });
    expect(await claude.hook("UserPromptSubmit", { prompt })).toMatchObject({ decision: "block" });

    await claude.hook("Stop");
    expect((await socket.next()).match(/^> .*/gm)).toEqual(["> review"]);
  });

  test("falls back on hints when its socket takes nothing in", async ({ sandbox, alice, claude, socket }) => {
    const sent = await alice.send("claude-shop", { text: "hello?" });
    const late = await socket.next();
    await expectListed(sandbox, "claude-shop", { status: "idle · cannot be woken" });
    await expectStatus(alice, sent, "delivered");
    expect(await claude.hears("UserPromptSubmit", { prompt: "the user's own" })).toContain("1 unread");
    expect(await claude.takeTexts()).toEqual(["hello?"]);
    expect(await claude.hook("UserPromptSubmit", { prompt: late })).toMatchObject({ decision: "block" });
  });

  test("is not woken against its user's setting", async ({ sandbox, alice, socket }) => {
    writeTree(join(sandbox.home, "shop"), { ".claude/settings.json": '{"crossSessionInbound":"refuse"}' });
    const claude = await open(sandbox, "claude", { env: socket.env });
    await deliver(alice, claude, { text: "hello?" });
    await expectListed(sandbox, "claude-shop", { status: "idle · cannot be woken" });
    expect(await claude.hears("PostToolUse")).toContain("1 unread");
    expect(socket.texts).toEqual([]);
  });

  test("leaves a reply to the call that waits for it in the background", async ({ alice, claude, socket }) => {
    const asking = claude.call("ask", { to: "alice", text: "may I?" });
    const [{ from, body }] = await alice.awaitMessages(1);
    await alice.send("claude-shop", { text: "meanwhile" });
    await claude.hook("UserPromptSubmit", { prompt: await socket.next() });
    await claude.hook("Stop");
    await alice.send(from.id, { text: "you may", replyTo: body.id });
    expect(await asking).toMatchObject({ status: "answered", reply: { text: "you may" } });
    expect(socket.texts).toEqual([]);
  });

  test("allows our tools and no others, and keeps the inbox from a subagent", async ({ claude }) => {
    const before = (tool_name, fields) => claude.hook("PreToolUse", { tool_name, ...fields });
    const ours = (tool) => `mcp__plugin_intercom_intercom__${tool}`;
    expect(await before(ours("inbox"))).toMatchObject({ hookSpecificOutput: { permissionDecision: "allow" } });
    for (const other of ["Bash", ours("x__delete")]) expect(await before(other)).toBeUndefined();
    expect(await before(ours("inbox"), { agent_id: "a1" })).toMatchObject({ decision: "block" });
  });
});

describe("an edit", () => {
  const patch = (heading) => `*** Begin Patch\n*** Add File: free.txt\n+text\n${heading}\n*** End Patch`;
  const EDITS = {
    claude: (path) => [
      ["Write", { file_path: path }],
      ["Edit", { file_path: path }],
      ["NotebookEdit", { notebook_path: path }],
    ],
    codex: (path) =>
      ["Add File", "Update File", "Delete File", "Move to"].map((verb) => [
        "apply_patch",
        { command: patch(`*** ${verb}: ${path}`) },
      ]),
    gemini: (path) => [
      ["write_file", { file_path: path }],
      ["replace", { file_path: path }],
    ],
    opencode: (path) => [
      ["write", { filePath: path }],
      ["edit", { filePath: path }],
      ["apply_patch", { patchText: patch(`*** Update File: ${path}`) }],
    ],
  };

  test.for(Object.keys(EDITS))("of another's file is stopped on %s", async (host, { sandbox, alice }) => {
    const session = await openSession(sandbox, host);
    const event = host === "gemini" ? "BeforeTool" : "PreToolUse";
    const before = ([tool_name, tool_input], fields) => session.hook(event, { tool_name, tool_input, ...fields });
    await session.callTool({ name: "claim", arguments: { paths: ["own.txt"] }, _meta: { threadId: session.id } });
    const path = join(sandbox.home, "shop/other.txt");
    await alice.claim(path, { reason: "Sorting" });

    const refusal = { decision: "block", reason: expect.stringMatching(/claimed by "alice".*Sorting/) };
    for (const edit of [path, "./other.txt"].flatMap(EDITS[host])) expect(await before(edit)).toEqual(refusal);
    for (const edit of ["own.txt", "free.txt"].flatMap(EDITS[host])) expect(await before(edit)).toBeUndefined();
    expect(await before(["Read", { file_path: path }])).toBeUndefined();
    const [edit] = EDITS[host](path);
    expect(await before(edit, { agent_id: "a1" })).toEqual(refusal);
    await alice.release();
    expect(await before(edit)).toBeUndefined();
  });

  test("by a subagent of Codex goes ahead under its own claim, and under its parent's", async ({ sandbox, alice }) => {
    const [parent, subagent] = [await openSession(sandbox, "codex"), await openSession(sandbox, "codex")];
    for (const [session, file] of [
      [parent, "parent.txt"],
      [subagent, "own.txt"],
    ]) {
      await session.callTool({ name: "claim", arguments: { paths: [file] }, _meta: { threadId: session.id } });
    }
    await alice.claim(join(sandbox.home, "shop/other.txt"));
    function before(file, agent_id) {
      const [[tool_name, tool_input]] = EDITS.codex(file);
      return parent.hook("PreToolUse", { tool_name, tool_input, agent_id });
    }
    expect(await before("own.txt", subagent.id)).toBeUndefined();
    expect(await before("parent.txt", subagent.id)).toBeUndefined();
    expect(await before("other.txt", subagent.id)).toMatchObject({ decision: "block" });
    expect(await before("own.txt")).toMatchObject({ decision: "block" });
  });

  test("goes ahead if its input is not as expected, or the broker does not answer", async ({
    sandbox,
    broker,
    alice,
    claude,
  }) => {
    const before = (tool_input) => claude.hook("PreToolUse", { tool_name: "Write", tool_input });
    await alice.claim(join(sandbox.home, "shop"));
    for (const input of [undefined, null, "a.txt", { file_path: 7 }]) expect(await before(input)).toBeUndefined();
    expect(await before({ file_path: "a.txt" })).toMatchObject({ decision: "block" });
    broker.kill("SIGSTOP");
    sandbox.defer(() => broker.kill("SIGCONT"));
    expect(await before({ file_path: "a.txt" })).toBeUndefined();
  });
});

test("a hook without a server does nothing, and one without an event says so", async ({ sandbox }) => {
  const input = '{"hook_event_name":"Stop","session_id":"s"}';
  for (const host of ["claude", "codex"]) {
    expect(await intercom(sandbox, ["hook", host], { input })).toMatchObject({ code: 0, stdout: "", stderr: "" });
  }
  expect(await intercom(sandbox, ["hook", "claude"], { input: "[" })).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("hook_event_name"),
  });
  // To a host, exit code 2 would mean "block".
  expect(await intercom(sandbox, ["hook", "emacs"])).toMatchObject({ code: 1 });
});
