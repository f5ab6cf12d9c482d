// Claude Code, Codex, Gemini CLI and opencode in terminals, judged by what their models are shown.
import { appendFileSync, cpSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, vi } from "vitest";
import { eventually } from "../support/assertions.mjs";
import { commandLine, expectListed, intercom, startProgram } from "../support/cli.mjs";
import { snapshot } from "../support/host.mjs";
import { names } from "../support/records.mjs";
import { EXECUTABLE, test } from "../support/sandbox.mjs";
import { expectStatus } from "../support/states.mjs";
import { fetchIfHinted, interrupt, prompt, readMail, setUpHosts, useAndEnd } from "../support/terminals.mjs";
import { readText } from "./support/files.mjs";
import { HOST_NAMES, prepareHosts } from "./support/index.mjs";
import { survivors } from "./support/processes.mjs";

const CONFIG_DIRS = { claude: ".claude", codex: ".codex", gemini: ".gemini", opencode: ".config/opencode" };

const TASK = "the subagent's task";
const SUBAGENT_TOOLS = {
  claude: ["Agent", { description: "help", prompt: TASK }],
  codex: ["collaboration.spawn_agent", { task_name: "help", message: TASK, fork_turns: "none" }],
  gemini: ["invoke_agent", { agent_name: "generalist", prompt: TASK }],
  opencode: ["task", { description: "help", prompt: TASK, subagent_type: "general" }],
};

const shown = (session) => session.calls.map(({ text }) => text).join("\n");

/** Starts a subagent, and returns a function that gives its next call. The parent's are left open, so that it stays busy. */
async function delegate(session) {
  (await prompt(session, "delegate")).use(...SUBAGENT_TOOLS[session.host]);
  return async () => {
    for (;;) {
      const call = await session.nextCall();
      if (!call.parts.some(({ role, text }) => role === "user" && /^delegate$/m.test(text))) return call;
    }
  };
}

describe.each(HOST_NAMES)("%s", (host) => {
  const name = `${host}-shop`;
  const idle = host === "gemini" ? /^idle · cannot be woken$/ : /^idle$/;

  test("three sessions are listed before any prompt, and each answers its own ask", async ({ sandbox, alice }) => {
    const line = await setUpHosts(sandbox, [host]);
    const sessions = [
      await line.open(host, name),
      await line.open(host, `${name}-2`),
      await line.open(host, `${host}-blog`, { project: "blog" }),
    ];
    for (const session of sessions) await line.awaitStatus(session.name, idle);
    expect(sessions.flatMap(({ calls }) => calls)).toEqual([]);

    for (const [index, session] of sessions.entries()) {
      await alice.send(session.name, { text: `question-${index}`, messageId: `ask-${index}`, expectsReply: true });
    }
    for (const [index, session] of sessions.entries()) {
      const call = await readMail(session);
      expect(call.text).toContain(`ask-${index}`);
      const result = await useAndEnd(session, call, "reply", { messageId: `ask-${index}`, text: `answer-${index}` });
      expect(result).toContain("delivered");
      const body = { replyTo: `ask-${index}`, content: { text: `answer-${index}` } };
      expect(await alice.awaitMessages(1)).toMatchObject([{ from: { name: session.name }, body }]);
    }
    for (const [index, session] of sessions.entries()) {
      await line.awaitStatus(session.name, idle);
      expect(shown(session).match(/question-\d/g)).toEqual([`question-${index}`]);
    }
  });

  test("a busy session sees urgent mail after its running tool, and none that was withdrawn", async ({
    sandbox,
    alice,
  }) => {
    const line = await setUpHosts(sandbox, [host]);
    const session = await line.open(host, name);
    const call = await prompt(session);
    await line.awaitStatus(name, /^working/);
    call.runShell("sleep 6");
    await line.awaitStatus(name, /^tool:/);
    const withdrawn = await alice.send(name, { text: "drop the table" });
    await alice.send(name, { text: "review this" });
    const urgent = await alice.send(name, { text: "STOP now", priority: "urgent" });
    expect(await alice.cancel(withdrawn.id)).toMatchObject({ cancelled: true });
    await expectStatus(alice, urgent, "delivered");

    const next = await session.nextCall();
    expect(next.text).toMatch(/a peer's words.*STOP now.*review this/s);
    expect(next.text).not.toContain("drop the table");
    // Claude Code has its own way to show a peer's message, and no way to add to a tool's result.
    const { role, text } = next.news.find((part) => part.text.includes("STOP now"));
    if (host === "claude") expect(text).toContain("not typed by your user");
    else expect(role).toBe("tool");
    await expectStatus(alice, urgent, "read");
  });

  test("mail is not lost when the user interrupts the running tool", async ({ sandbox, alice }) => {
    const line = await setUpHosts(sandbox, [host]);
    const session = await line.open(host, name);
    (await prompt(session)).runShell("sleep 60");
    await line.awaitStatus(name, /^tool:/);
    await sleep(2000);
    await alice.send(name, { text: "still wanted" });
    await interrupt(session);
    if (host === "gemini") await line.awaitStatus(name, idle);
    // opencode keeps the result of such a tool, and so may have nothing to wake for.
    const call = await session.nextCall({ timeout: 5000 }).catch(() => prompt(session, "again"));
    expect((await fetchIfHinted(session, call)).text).toContain("still wanted");
  });

  test("fyi mail starts no turn, and the next one is told of it", async ({ sandbox, alice }) => {
    const line = await setUpHosts(sandbox, [host]);
    const session = await line.open(host, name);
    await alice.send(name, { text: "by the way", priority: "fyi" });
    await expect(session.nextCall({ timeout: 2000 })).rejects.toThrow("did not call its model");
    expect((await fetchIfHinted(session, await prompt(session))).text).toContain("by the way");
  });

  test("the status shows a permission prompt, and a sender is told", async ({ sandbox, alice }) => {
    const line = await setUpHosts(sandbox, [host]);
    const session = await line.open(host, name);
    (await prompt(session)).needPermission();
    await session.waitForPermissionPrompt();
    await line.awaitStatus(name, /^blocked · permission prompt/);
    const sent = JSON.parse(await line.intercom("send", name, "how is it going", "--json"));
    expect(sent.note).toContain(`${name} is blocked on a permission prompt`);

    // A prompt ignores keys at first, lest they were meant for what it has covered.
    await sleep(1500);
    await session.press("Enter");
    const next = await session.nextCall();
    expect(next.text).toContain("how is it going");
    await expectStatus(alice, sent, "read");
  });

  test("a session that is killed leaves no process, and gets its unread mail on its return", async ({
    sandbox,
    alice,
  }) => {
    const line = await setUpHosts(sandbox, [host]);
    const first = await line.open(host, name);
    await prompt(first);
    const sent = await alice.send(name, { text: "still wanted" });
    await first.kill();
    await line.awaitGone(name);
    await expectStatus(alice, sent, "held");
    // Codex's daemon keeps a thread, and so its server, until its turn is over.
    const ours = first.leftBehind.filter(({ command }) => host !== "codex" && /intercom (mcp|hook)/.test(command));
    await vi.waitFor(() => expect(survivors(ours)).toEqual([]), { timeout: 30_000 });

    await line.open(host, `${host}-blog`, { project: "blog" });
    const second = await line.open(host, name);
    expect((await readMail(second)).text).toContain("still wanted");
    await expectStatus(alice, sent, "read");
    expect(shown(first)).not.toContain("still wanted");
  });

  test("a name from join lasts through a new conversation, and comes back with a resumed one", async ({
    sandbox,
    alice,
  }) => {
    const line = await setUpHosts(sandbox, [host]);
    const first = await line.open(host, name);
    await useAndEnd(first, await prompt(first), "join", { name: "reviewer" });
    await line.awaitStatus("reviewer", idle);
    await first.clear();
    (await prompt(first, "again")).say();
    await line.awaitStatus("reviewer", idle);
    await alice.send("reviewer", { text: "after the clearing" });
    const call = await readMail(first);
    expect(call.text).toContain("after the clearing");
    call.say();
    await line.awaitStatus("reviewer", idle);

    await first.quit();
    await line.awaitGone("reviewer");
    await alice.send("reviewer", { text: "while you were away" });
    const resumed = await line.open(host, "reviewer", { resume: first });
    const back = await readMail(resumed);
    expect(back.text).toContain("while you were away");
    expect(JSON.stringify(back.parts)).toContain("after the clearing");
  });

  test("INTERCOM_NAME names a session, which can ask for longer than a minute", async ({ sandbox, alice }) => {
    const line = await setUpHosts(sandbox, [host]);
    await line.open(host, "planner", { env: { INTERCOM_NAME: "planner" } });
    const session = await line.open(host, "tester", { env: { INTERCOM_NAME: "tester" } });
    (await prompt(session)).useIntercom("ask", { to: "alice", text: "may I?" });
    const [{ from, body }] = await alice.awaitMessages(1);
    expect(from.name).toBe("tester");
    await expect(session.nextCall({ timeout: 65_000 })).rejects.toThrow("did not call its model");
    await alice.send(from.id, { text: "you may", replyTo: body.id });
    expect((await session.nextCall()).text).toMatch(/answered.*you may|you may.*answered/s);
  });

  test("a subagent is kept off another's file, but not off its own or its parent's", async ({ sandbox, alice }) => {
    const line = await setUpHosts(sandbox, [host]);
    const session = await line.open(host, name);
    await alice.claim("other.txt", { cwd: session.project });
    await useAndEnd(session, await prompt(session, "claim"), "claim", { paths: ["parent.txt"] });
    await line.awaitStatus(name, idle);
    const subagentCall = await delegate(session);
    (await subagentCall()).editFile("other.txt", "text\n");
    const refused = await subagentCall();
    expect(refused.text).toMatch(/claimed by .*alice/);
    expect(readText(join(session.project, "other.txt"))).toBeUndefined();

    refused.useIntercom("claim", { paths: ["own.txt"] });
    let call = await subagentCall();
    expect(await alice.claims()).toHaveLength(3);
    for (const file of ["own.txt", "parent.txt"]) {
      call.editFile(file, "text\n");
      call = await subagentCall();
      expect(readText(join(session.project, file)), call.text).toBe("text\n");
    }
  });

  test("a subagent gets none of its parent's mail", async ({ sandbox, alice }) => {
    const line = await setUpHosts(sandbox, [host]);
    const subagentCall = await delegate(await line.open(host, name));
    const first = await subagentCall();
    const sent = await alice.send(name, { text: "for the parent", priority: "urgent" });
    first.runShell("echo hi");
    (await subagentCall()).useIntercom("inbox");
    const { parts, text } = await subagentCall();
    expect(text).toMatch(host === "codex" ? /"messages":\[\]/ : /are the main agent's/);
    expect(JSON.stringify(parts)).not.toContain("for the parent");
    await expectStatus(alice, sent, "delivered");
  });

  test("cannot write or change a file that another has claimed, but can under its own claim", async ({
    sandbox,
    alice,
  }) => {
    const line = await setUpHosts(sandbox, [host]);
    const session = await line.open(host, name);
    const content = (file) => readText(join(session.project, file));
    let call = await prompt(session);
    async function after(action) {
      action();
      call = await session.nextCall();
      return call.text;
    }
    // Some hosts change only a file that the model has read or written.
    await after(() => call.editFile("old.txt", "before\n"));
    await alice.claim("*.txt", { reason: "Sorting", cwd: session.project });
    const refusal = /claimed by .*alice.*Sorting/;
    expect(await after(() => call.editFile("new.txt", "after\n"))).toMatch(refusal);
    expect(await after(() => call.replaceInFile("old.txt", "before", "after"))).toMatch(refusal);
    expect([content("old.txt"), content("new.txt")]).toEqual(["before\n", undefined]);

    await alice.release();
    await after(() => call.useIntercom("claim", { paths: ["*.txt"] }));
    expect(await alice.claims()).toMatchObject([{ holder: { name }, paths: [join(session.project, "*.txt")] }]);
    await after(() => call.editFile("new.txt", "after\n"));
    await after(() => call.replaceInFile("old.txt", "before", "after"));
    expect([content("old.txt"), content("new.txt")]).toEqual(["after\n", "after\n"]);

    await session.kill();
    await alice.claim("*.txt", { cwd: session.project, waitMs: 60_000 });
  });

  test("works on when the package is gone", async ({ sandbox }) => {
    const hosts = await prepareHosts(sandbox, [host]);
    const executable = join(sandbox.home, "intercom");
    cpSync(EXECUTABLE, executable);
    expect(await startProgram(sandbox, executable, ["setup"], { env: hosts.env }).exited).toMatchObject({ code: 0 });
    rmSync(executable);
    const session = await hosts.open(host);
    (await prompt(session)).runShell("echo all is well");
    expect((await session.nextCall()).text).toContain("all is well");
  });

  test("--undo leaves the user's files as they were", async ({ sandbox }) => {
    const dir = join(sandbox.home, CONFIG_DIRS[host]);
    let before;
    const line = await setUpHosts(sandbox, [host], {
      beforeSetup: () => {
        before = snapshot(dir);
      },
    });
    expect(await line.intercom("setup")).toContain("Nothing to change");
    await line.intercom("setup", "--undo");
    expect(snapshot(dir)).toEqual(before);

    await line.intercom("setup");
    await (await line.open(host, name)).quit();
    const { stdout } = await intercom(sandbox, ["doctor"], { env: line.env });
    expect(stdout).toMatch(new RegExp(`ok +${host} .* is set up`));
    await line.intercom("setup", "--undo");
    for (const file of Object.keys(before)) {
      expect(readFileSync(join(dir, file), "utf8")).not.toMatch(/intercom@|\.intercom\b/);
    }
  });
});

test.for(["claude", "codex", "opencode"])(
  "%s is woken after its user has interrupted it",
  async (host, { sandbox, alice }) => {
    const line = await setUpHosts(sandbox, [host]);
    const session = await line.open(host, `${host}-shop`);
    await prompt(session);
    await line.awaitStatus(session.name, /^working/);
    await interrupt(session);
    await line.awaitStatus(session.name, /^idle$/);
    await alice.send(session.name, { text: "carry on" });
    expect((await readMail(session)).text).toContain("carry on");
  },
);

test("a thread that Codex keeps after /clear stays off the line when another session opens", async ({
  sandbox,
  alice,
}) => {
  const line = await setUpHosts(sandbox, ["codex"]);
  const first = await line.open("codex", "codex-shop");
  await first.clear();
  await line.open("codex", "codex-shop-2");
  await alice.send("codex-shop", { text: "for the new thread" });
  const call = await first.nextCall();
  expect(call.text).toContain("for the new thread");
  call.say("seen on the screen");
  await first.waitForScreen(/seen on the screen/);
  expect(names(await alice.listSessions()).sort()).toEqual(["alice", "codex-shop", "codex-shop-2"]);
});

test("Codex is back on the line when it is resumed during the turn in which it was killed", async ({
  sandbox,
  alice,
}) => {
  const line = await setUpHosts(sandbox, ["codex"]);
  const first = await line.open("codex", "codex-shop");
  const running = await prompt(first);
  await first.kill();
  await line.awaitGone("codex-shop");
  await alice.send("codex-shop", { text: "still wanted" });
  const resumed = await line.open("codex", "codex-shop", { resume: first });
  running.say();
  const call = await resumed.nextCall();
  expect(call.text).toContain("still wanted");
  call.say();
  await line.awaitStatus("codex-shop", /^idle$/);
  await resumed.quit();
  await eventually(async () => expect(names(await alice.listSessions())).toEqual(["alice"]));
});

test("opencode is woken as the agent that its user has chosen", async ({ sandbox, alice }) => {
  const line = await setUpHosts(sandbox, ["opencode"]);
  const session = await line.open("opencode", "opencode-shop");
  await session.press("Tab");
  const planning = await prompt(session);
  expect(planning.text).toMatch(/plan mode/i);
  planning.say();
  await line.awaitStatus(session.name, /^idle$/);
  await alice.send(session.name, { text: "hello" });
  const woken = await session.nextCall();
  expect(woken.tools).toEqual(planning.tools);
  expect(woken.text).toMatch(/plan mode/i);
  expect(woken.text).not.toMatch(/from plan to build/i);
});

test("Claude Code is shown all of twelve long messages, though its model calls no tool", async ({ sandbox, alice }) => {
  const line = await setUpHosts(sandbox, ["claude"]);
  const session = await line.open("claude", "claude-shop");
  let call = await prompt(session);
  const sent = [];
  for (let number = 0; number < 12; number++) {
    sent.push(await alice.send(session.name, { text: `letter-${number} ${"x".repeat(3000)}` }));
  }
  for (let number = 0; number < 12; number++) {
    call.say();
    call = await session.nextCall();
    expect(call.text.match(/letter-\d+/g)).toEqual([`letter-${number}`]);
  }
  await expectStatus(alice, sent.at(-1), "read");
});

test("Claude Code is not woken against its user's setting, and gets a hint from a hook", async ({ sandbox, alice }) => {
  const line = await setUpHosts(sandbox, ["claude"]);
  const settings = join(sandbox.home, ".claude/settings.json");
  writeFileSync(settings, JSON.stringify({ ...JSON.parse(readFileSync(settings)), crossSessionInbound: "hold" }));
  const session = await line.open("claude", "claude-shop");
  const sent = JSON.parse(await line.intercom("send", session.name, "when you can", "--json"));
  expect(sent.note).toContain("cannot be woken");
  await session.prompt("work");
  expect((await readMail(session)).text).toContain("when you can");
  await expectStatus(alice, sent, "read");
});

test("with a fixed --as, a second Codex takes no mail of the first, and has the name after that quits", async ({
  sandbox,
  alice,
}) => {
  const hosts = await prepareHosts(sandbox, ["codex"]);
  const args = ["--as", "codex", "--agent-dir", sandbox.agentDir];
  const server = `command = ${JSON.stringify(EXECUTABLE)}\nargs = ${JSON.stringify(["mcp", ...args])}\nrequired = true`;
  appendFileSync(join(sandbox.home, ".codex/config.toml"), `\n[mcp_servers.intercom]\n${server}\n`);
  const hooks = [{ hooks: [{ type: "command", command: commandLine(["inbox", "--hook", ...args]) }] }];
  writeFileSync(join(sandbox.home, ".codex/hooks.json"), JSON.stringify({ hooks: { PostToolUse: hooks } }));
  const afterTool = async (session) => {
    (await prompt(session)).runShell("echo hi");
    const call = await session.nextCall();
    call.say();
    return call.text;
  };
  const first = await hosts.open("codex", { project: "shop" });
  await expectListed(sandbox, "codex", { connected: true });
  await alice.send("codex", { text: "push to main" });
  for (const project of ["shop", "blog"]) {
    expect(await afterTool(await hosts.open("codex", { project }))).not.toContain("push to main");
  }
  expect(await afterTool(first)).toContain("push to main");

  await first.quit();
  await eventually(async () => expect(names(await alice.listSessions())).toEqual(["alice"]));
  await alice.send("codex", { text: "in between" });
  expect(await afterTool(await hosts.open("codex", { project: "shop" }))).toContain("in between");
});
