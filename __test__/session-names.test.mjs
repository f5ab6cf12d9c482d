// Which session of a host gets which name, and so whose mail.
import { readdirSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { describe, expect } from "vitest";
import { eventually } from "./support/assertions.mjs";
import { expectListed, listed, start } from "./support/cli.mjs";
import { openSession, startHost } from "./support/hook-host.mjs";
import { startServer } from "./support/mcp.mjs";
import { test } from "./support/sandbox.mjs";
import { expectStatus } from "./support/states.mjs";

/** Opens a session, and waits until it has this name. */
async function open(sandbox, name, options) {
  const session = await openSession(sandbox, "claude", options);
  await expectListed(sandbox, name, { connected: true });
  expect(await session.name()).toBe(name);
  return session;
}

async function close(sandbox, session) {
  const name = await session.name();
  await session.close();
  await eventually(async () =>
    expect(await listed(sandbox)).not.toContainEqual(expect.objectContaining({ name, connected: true })),
  );
}

describe("after setup", () => {
  test("sessions are listed by host and directory before any call", async ({ sandbox, broker: _ }) => {
    await open(sandbox, "claude-shop");
    await open(sandbox, "claude-shop-2");
    await open(sandbox, "claude-shop-3", { project: "other/shop" });
    await open(sandbox, "claude-my-café-v2", { project: "My Café (v2)" });
    await openSession(sandbox, "gemini");
    await expectListed(sandbox, "gemini-shop", { model: "Gemini CLI", cwd: join(sandbox.home, "shop") });
  });

  test("sessions that open together get different names", async ({ sandbox, broker: _ }) => {
    const sessions = await Promise.all(Array.from({ length: 6 }, () => openSession(sandbox, "gemini")));
    expect(new Set(await Promise.all(sessions.map((session) => session.name()))).size).toBe(6);
  });

  test("a name that another program has is passed over", async ({ sandbox, connect }) => {
    await connect("Claude-Shop");
    await open(sandbox, "claude-shop-2");
  });

  test("INTERCOM_NAME is the name, and gets a number if it is taken", async ({ sandbox, broker: _ }) => {
    await open(sandbox, "planner", { env: { INTERCOM_NAME: " planner " } });
    await open(sandbox, "planner-2", { env: { INTERCOM_NAME: "planner" } });
    await open(sandbox, "claude-shop", { env: { INTERCOM_NAME: " " } });
  });

  test("a resumed session gets its own name and mail, not the first that is free", async ({ sandbox, alice }) => {
    const first = await open(sandbox, "claude-shop");
    const second = await open(sandbox, "claude-shop-2");
    await close(sandbox, first);
    await close(sandbox, second);
    for (const name of ["claude-shop", "claude-shop-2"]) await alice.send(name, { text: `for ${name}` });
    const resumed = await open(sandbox, "claude-shop-2", { id: second.id });
    expect(await resumed.takeTexts()).toEqual(["for claude-shop-2"]);
  });

  test("a restarted session gets the name that has mail; a script and another project do not", async ({
    sandbox,
    alice,
  }) => {
    const first = await open(sandbox, "claude-shop");
    const second = await open(sandbox, "claude-shop-2");
    await alice.send("claude-shop-2", { text: "unread" });
    await close(sandbox, first);
    await close(sandbox, second);

    await open(sandbox, "claude-shop-3", { project: "other/shop" });
    const script = { env: { CLAUDE_CODE_ENTRYPOINT: "sdk-cli" } };
    const scripts = [await open(sandbox, "claude-shop", script), await open(sandbox, "claude-shop-4", script)];
    for (const session of scripts) await close(sandbox, session);
    expect(await (await open(sandbox, "claude-shop-2")).takeTexts()).toEqual(["unread"]);
  });

  test("a resumed session whose name is taken gets no other session's", async ({ sandbox, alice }) => {
    const first = await open(sandbox, "claude-shop");
    const second = await open(sandbox, "claude-shop-2");
    await close(sandbox, first);
    await close(sandbox, second);
    await open(sandbox, "claude-shop");
    await alice.send("claude-shop-2", { text: "for the second" });
    expect(await (await open(sandbox, "claude-shop-3", { id: first.id })).takeTexts()).toEqual([]);
    expect(await (await open(sandbox, "claude-shop-2", { id: second.id })).takeTexts()).toEqual(["for the second"]);
  });

  test("another project gets a name once it has been unused for a week", async ({ sandbox, broker: _ }) => {
    await close(sandbox, await open(sandbox, "claude-shop"));
    const names = join(sandbox.intercomDir, "names");
    const longAgo = new Date(Date.now() - 8 * 24 * 3600_000);
    for (const file of readdirSync(names)) utimesSync(join(names, file), longAgo, longAgo);
    await open(sandbox, "claude-shop", { project: "other/shop" });
  });

  test("hooks follow a name from join, through /clear and a resumption", async ({ sandbox, alice }) => {
    const session = await openSession(sandbox, "gemini");
    await alice.send(await session.name(), { text: "left behind" });
    await session.call("join", { name: "reviewer" });
    session.id = "after-clear";
    await session.hook("SessionStart");
    await alice.send("reviewer", { text: "followed" });
    expect(await session.hears("AfterTool")).toContain("followed");
    await close(sandbox, session);

    const stranger = await openSession(sandbox, "gemini");
    await expectListed(sandbox, "gemini-shop-2", { connected: true });
    expect(await stranger.takeTexts()).toEqual([]);
    await openSession(sandbox, "gemini", { id: "after-clear" });
    await expectListed(sandbox, "reviewer", { connected: true });
  });

  test("join refuses the name of a live session, and keeps the old one", async ({ sandbox, broker: _ }) => {
    await open(sandbox, "claude-shop");
    const second = await open(sandbox, "claude-shop-2");
    expect(await second.failure("join", { name: "CLAUDE-SHOP" })).toMatchObject({ code: "ID_IN_USE" });
    expect(await second.name()).toBe("claude-shop-2");
  });
});

describe("with a fixed --as", () => {
  const fixed = (name) => ({ server: ["mcp", "--as", name], hook: ["inbox", "--as", name, "--hook"] });

  test("a second session takes none of the name's mail, and its hooks follow its join", async ({ sandbox, alice }) => {
    const first = await startHost(sandbox, fixed("claude"));
    const second = await startHost(sandbox, fixed("claude"));
    await alice.send("claude", { text: "for the first" });
    expect(await second.hears("PostToolUse")).toBeUndefined();

    await second.call("join", { name: "claude-2" });
    await alice.send("claude-2", { text: "for the second" });
    expect((await second.hears("Stop")).match(/for the \w+/g)).toEqual(["for the second"]);
    expect((await first.hears("Stop")).match(/for the \w+/g)).toEqual(["for the first"]);
  });

  test("Codex's sessions, which have one parent, are told apart by directory and by thread", async ({
    sandbox,
    alice,
  }) => {
    const shop = await startHost(sandbox, { ...fixed("codex"), clientName: "codex-mcp-client", id: "shop-thread" });
    await alice.send("codex", { text: "push to main" });
    expect(await shop.hears("PostToolUse", { cwd: sandbox.home, session_id: "blog-thread" })).toBeUndefined();
    expect(await shop.hears("PostToolUse")).toContain("push to main");

    await shop.callTool({ name: "join", arguments: { name: "shop" }, _meta: { threadId: "shop-thread" } });
    await alice.send("shop", { text: "followed" });
    expect(await shop.hears("PostToolUse", { session_id: "another-thread" })).toBeUndefined();
    expect(await shop.hears("PostToolUse")).toContain("followed");
    await expect(shop.callTool({ name: "inbox", _meta: { threadId: "another-thread" } })).rejects.toThrow(
      "another session",
    );
  });

  test("mail beyond Claude Code's eight Stop blocks stays unread", async ({ sandbox, alice }) => {
    const session = await startHost(sandbox, fixed("claude"));
    const sent = [];
    for (let number = 0; number < 12; number++) sent.push(await alice.send("claude", { text: "x".repeat(3000) }));
    const answers = [];
    for (let stop = 0; stop < 9; stop++) answers.push(await session.hook("Stop", { stop_hook_active: stop > 0 }));
    expect(answers.map((answer) => answer?.decision)).toEqual([...Array(8).fill("block"), undefined]);
    await expectStatus(alice, sent[7], "read");
    await expectStatus(alice, sent[8], "delivered");
    expect(await session.hears("Stop", { stop_hook_active: false })).toContain(sent[8].id);
  });

  test("a waking hook ends when a later one starts, and when its host does", async ({ sandbox, broker: _ }) => {
    const host = sandbox.start("sleep", ["600"]);
    const env = { CLAUDE_PID: `${host.pid}`, CLAUDE_PROJECT_DIR: sandbox.home };
    const wait = () => start(sandbox, ["inbox", "--as", "claude", "--wait", "1h"], { env });
    const hooks = [wait(), wait()];
    const ended = await Promise.race(hooks.map((hook) => hook.exited.then(() => hook)));
    expect(await ended.exited).toMatchObject({ code: 1, stderr: expect.stringContaining("A later hook") });
    host.kill("SIGKILL");
    expect(await hooks.find((hook) => hook !== ended).exited).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("The host has gone"),
    });
  });

  test("a waking hook takes no mail of a name that another session has", async ({ sandbox, alice }) => {
    const holder = await startHost(sandbox, fixed("claude"));
    await startServer(sandbox, ["mcp", "--as", "claude"]);
    await alice.send("claude", { text: "mine" });
    const env = { CLAUDE_PID: `${process.pid}`, CLAUDE_PROJECT_DIR: sandbox.home };
    const hook = start(sandbox, ["inbox", "--as", "claude", "--wait", "1h"], { env });
    expect(await hook.exited).toMatchObject({ code: 1, stdout: "" });
    expect(await holder.takeTexts()).toEqual(["mine"]);
  });
});
