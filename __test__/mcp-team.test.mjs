import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { describe, expect } from "vitest";
import { eventually, rejection } from "./support/assertions.mjs";
import { answerAsks, expectListed, inbox, intercom, json, output, start } from "./support/cli.mjs";
import { test } from "./support/mcp.mjs";
import { names, numbered, texts } from "./support/records.mjs";

const WAIT = { waitSeconds: 30 };
const BRIEFLY = { waitSeconds: 0.2 };
/** What every host passes on whole. */
const HOST_LIMIT_BYTES = 10_000;

const inHome = (sandbox, path) => join(sandbox.home, path).replaceAll("\\", "/");

describe("claim", () => {
  const awaitWaiting = (sandbox, name) =>
    expectListed(sandbox, name, { waitsFor: [{ name: "alice", claim: expect.any(String) }] });

  test("holds files against others, lists them, and releases one or all", async ({ sandbox, claude, serve }) => {
    const codex = await serve("codex");
    mkdirSync(join(sandbox.home, "src"));
    const source = await claude.call("claim", { paths: ["src"], reason: "renaming" });
    expect(source).toMatchObject({
      paths: [inHome(sandbox, "src/**")],
      reason: "renaming",
      holder: { name: "claude" },
    });
    const docs = await claude.call("claim", { paths: ["*.md"], release: "" });

    expect(await codex.failure("claim", { paths: ["./src/../src/a.rs"] })).toEqual({
      code: "CLAIMED",
      message: expect.stringMatching(/claude.*renaming/),
    });
    const listing = await codex.call("claim");
    expect(listing.claims.map(({ id }) => id).sort()).toEqual([source.id, docs.id].sort());
    expect(listing.total).toBe(2);
    expect((await codex.failure("claim", { release: source.id })).code).toBe("NOT_FOUND");
    expect((await codex.call("claim", { release: "all" })).released).toEqual([]);

    expect((await claude.call("claim", { release: source.id })).released).toEqual([source.id]);
    await codex.call("claim", { paths: ["src/a.rs"] });
    expect((await codex.failure("claim", { paths: ["README.md"] })).code).toBe("CLAIMED");
    expect((await claude.call("claim", { release: "all" })).released).toEqual([docs.id]);
    await codex.call("claim", { paths: ["README.md"] });
  });

  test("waits its turn, for as long as it is told to", async ({ sandbox, claude, alice }) => {
    await alice.claim(inHome(sandbox, "a.rs"));
    expect(await claude.failure("claim", { paths: ["a.rs"], ...BRIEFLY })).toEqual({
      code: "TIMEOUT",
      message: expect.stringContaining("alice"),
    });
    const waiting = claude.call("claim", { paths: ["a.rs"], ...WAIT });
    await awaitWaiting(sandbox, "claude");
    await alice.release();
    expect((await waiting).holder.name).toBe("claude");
  });

  test("a wait that would deadlock is refused", async ({ sandbox, claude, alice }) => {
    await alice.claim(inHome(sandbox, "a.rs"));
    await claude.call("claim", { paths: ["b.rs"] });
    const waiting = alice.claim(inHome(sandbox, "b.rs"), { waitMs: 30_000 });
    await expectListed(sandbox, "alice", { waitsFor: [{ name: "claude" }] });
    expect((await claude.failure("claim", { paths: ["a.rs"], ...WAIT })).code).toBe("DEADLOCK");
    await claude.call("claim", { release: "all" });
    expect((await waiting).holder.name).toBe("alice");
  });

  test("a wait that the host cancels claims nothing", async ({ sandbox, claude, alice }) => {
    await alice.claim(inHome(sandbox, "a.rs"));
    const controller = new AbortController();
    const waiting = claude.call("claim", { paths: ["a.rs"], ...WAIT }, { signal: controller.signal });
    await awaitWaiting(sandbox, "claude");
    controller.abort();
    await rejection(waiting);
    await expectListed(sandbox, "claude", { waitsFor: [] });
    await alice.release();
    expect(await alice.claims()).toEqual([]);
  });

  test("urgent mail ends a wait, and does not stand in the way of a free file", async ({ sandbox, claude, alice }) => {
    await alice.claim(inHome(sandbox, "a.rs"));
    const waiting = claude.failure("claim", { paths: ["a.rs"], ...WAIT });
    await awaitWaiting(sandbox, "claude");
    await alice.send("claude", { text: "STOP", priority: "urgent" });
    expect(await waiting).toEqual({ code: "CLAIMED", message: expect.stringMatching(/alice.*Urgent mail/) });
    await alice.release();
    const { id } = await claude.call("claim", { paths: ["b.rs"], ...WAIT });
    expect(await alice.claims()).toMatchObject([{ id }]);
  });

  test("outlasts the broker, and ends with its server", async ({ sandbox, claude, alice }) => {
    const { id } = await claude.call("claim", { paths: ["a.rs"] });
    await sandbox.replaceBroker();
    expect((await claude.call("claim")).claims).toMatchObject([{ id }]);
    expect((await rejection(alice.checkClaims(inHome(sandbox, "a.rs")))).code).toBe("CLAIMED");
    await claude.kill();
    expect((await alice.claim(inHome(sandbox, "a.rs"), { waitMs: 30_000 })).holder.name).toBe("alice");
  });

  test("stays through a new group, and ends with the name, which the agent is told", async ({ claude, alice }) => {
    await claude.call("claim", { paths: ["a.rs"] });
    expect(await claude.call("join", { group: "red", name: "claude" })).not.toHaveProperty("note");
    expect(await alice.claims()).toHaveLength(1);
    expect((await claude.call("join", { name: "tester" })).note).toMatch(/claims have ended/);
    expect((await claude.call("claim", { paths: ["a.rs"] })).holder.name).toBe("tester");
  });

  test("a server exits when stdin closes during a wait", async ({ sandbox, alice }) => {
    await alice.claim(inHome(sandbox, "a.rs"));
    const server = start(sandbox, ["mcp", "--host", "gemini"], { input: null, env: { INTERCOM_NAME: "waiter" } });
    const write = (frame) => server.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", ...frame })}\n`);
    const clientInfo = { name: "test-host", version: "1.0.0" };
    write({ id: 1, method: "initialize", params: { protocolVersion: "2025-06-18", capabilities: {}, clientInfo } });
    write({ method: "notifications/initialized" });
    write({
      id: 2,
      method: "tools/call",
      params: { name: "claim", arguments: { paths: ["a.rs"], waitSeconds: 3600 } },
    });
    await awaitWaiting(sandbox, "waiter");
    server.stdin.end();
    expect(await server.exited).toMatchObject({ code: 0, stderr: "" });
  });
});

describe("a pool", () => {
  test("gives a member one job at a time, and its reply goes to the asker", async ({ claude, alice }) => {
    expect(await claude.call("join", { pool: "builders" })).toMatchObject({
      self: { name: "claude", pool: "builders" },
      note: expect.stringContaining("job"),
    });
    const jobs = numbered(3, "job-");
    const replies = jobs.map((text) => alice.ask("builders", { text }));
    for (const [index, text] of jobs.entries()) {
      const { messages } = await claude.call("inbox", WAIT);
      expect(messages).toMatchObject([{ text, expectsReply: true, from: { name: "alice" } }]);
      expect(await claude.call("inbox", BRIEFLY)).toMatchObject({ messages: [], unread: 0 });
      const { pool } = (await claude.call("list")).sessions.find(({ name }) => name === "builders");
      expect(pool).toMatchObject({ waiting: 2 - index, members: [{ name: "claude", job: { id: messages[0].id } }] });
      await claude.call("reply", { messageId: messages[0].id, text: `did ${text}` });
      expect((await replies[index]).content.text).toBe(`did ${text}`);
      expect((await alice.status(messages[0].id)).state).toBe("answered");
    }
  });

  test("an agent asks it, and learns which member has answered", async ({ claude, serve }) => {
    const codex = await serve("codex");
    await codex.call("join", { pool: "builders" });
    const asked = claude.call("ask", { to: "builders", text: "build" });
    const [job] = (await codex.call("inbox", WAIT)).messages;
    await codex.call("reply", { messageId: job.id, text: "built" });
    expect(await asked).toMatchObject({
      status: "answered",
      reply: { text: "built", from: { name: "builders", member: "codex" } },
    });
  });

  test("an ask waits while every member is busy", async ({ claude, alice }) => {
    await alice.joinPool("builders");
    answerAsks(alice);
    await alice.updatePresenceAcked({ status: "thinking" });
    const { id, status } = await claude.call("ask", { to: "builders", text: "build", ...BRIEFLY });
    expect(status).toBe("waiting");
    await alice.updatePresenceAcked({ status: "idle" });
    expect(await claude.takeTexts({ replyTo: id, ...WAIT })).toEqual(["build"]);
  });

  test("a member that leaves finishes its job, and gets no other", async ({ claude, alice, serve }) => {
    await claude.call("join", { pool: "builders" });
    const [first, second] = ["first", "second"].map((text) => alice.ask("builders", { text }));
    const [job] = (await claude.call("inbox", WAIT)).messages;
    expect((await claude.call("join", { pool: "" })).self).not.toHaveProperty("pool");
    await claude.call("reply", { messageId: job.id, text: "by claude" });
    expect((await first).content.text).toBe("by claude");
    expect(await claude.takeTexts(BRIEFLY)).toEqual([]);

    const codex = await serve("codex");
    await codex.call("join", { pool: "builders" });
    const [next] = (await codex.call("inbox", WAIT)).messages;
    expect(next).not.toHaveProperty("redelivered");
    await codex.call("reply", { messageId: next.id, text: "by codex" });
    expect((await second).content.text).toBe("by codex");
  });

  test.for(["close", "kill"])("after a member's %s, its job goes to another", async (end, { claude, alice, serve }) => {
    await claude.call("join", { pool: "builders" });
    const reply = alice.ask("builders", { text: "build" });
    const [{ id }] = (await claude.call("inbox", WAIT)).messages;
    const codex = await serve("codex");
    await codex.call("join", { pool: "builders" });
    await claude[end]();
    expect((await codex.call("inbox", WAIT)).messages).toMatchObject([{ id, redelivered: true }]);
    await codex.call("reply", { messageId: id, text: "built" });
    expect((await reply).content.text).toBe("built");
  });

  test("a member's send to a command that has asked is the job's reply", async ({ sandbox, claude }) => {
    await claude.call("join", { pool: "builders" });
    const asking = intercom(sandbox, ["ask", "builders", "build"]);
    const [job] = (await claude.call("inbox", WAIT)).messages;
    expect((await claude.call("send", { to: job.from.name, text: "built" })).note).toContain(job.id);
    expect(await asking).toMatchObject({ code: 0, stdout: "built" });
  });

  test("a member stays one through a new name, a new group and a new broker", async ({ sandbox, claude, connect }) => {
    const carol = await connect("carol", { group: "red" });
    await claude.call("join", { pool: "builders" });
    await claude.call("join", { name: "tester" });
    expect((await claude.call("join", { group: "red" })).self).toMatchObject({ name: "tester", pool: "builders" });
    await sandbox.replaceBroker();
    await carol.send("builders", { text: "build" });
    expect(await claude.takeTexts(WAIT)).toEqual(["build"]);
  });
});

describe("list with idle", () => {
  test("returns once that session is idle", async ({ claude, alice }) => {
    await alice.updatePresenceAcked({ status: "thinking" });
    const listing = claude.call("list", { idle: "alice" });
    await claude.call("inbox", { waitSeconds: 0.5 });
    await alice.updatePresenceAcked({ status: "idle" });
    expect((await listing).sessions).toContainEqual(expect.objectContaining({ name: "alice", status: "idle" }));
  });

  test("waits for a name that is not there yet", async ({ claude, connect }) => {
    const listing = claude.call("list", { idle: "carol" });
    await claude.call("inbox", BRIEFLY);
    await connect("carol");
    expect(names((await listing).sessions)).toContain("carol");
  });

  test("ends when that session asks the one that waits", async ({ claude, alice }) => {
    await alice.updatePresenceAcked({ status: "thinking" });
    const listing = claude.failure("list", { idle: "alice" });
    await alice.send("claude", { text: "which branch?", expectsReply: true });
    expect(await listing).toEqual({ code: "TIMEOUT", message: expect.stringMatching(/busy.*waiting for you/) });
  });
});

describe("everyone", () => {
  test("a send reaches each other session of the group", async ({ claude, alice, serve, connect }) => {
    const [codex, stranger] = [await serve("codex"), await connect("stranger", { group: "red" })];
    const sent = await claude.call("send", { to: "*", text: "STOP", priority: "urgent" });
    expect(sent).toMatchObject({
      status: "delivered",
      total: 2,
      recipients: [{ delivered: true }, { delivered: true }],
    });
    expect(names(sent.recipients).sort()).toEqual(["alice", "codex"]);
    expect(texts(await alice.awaitMessages(1))).toEqual(["STOP"]);
    await eventually(async () => {
      const { recipients } = await claude.call("status", { messageId: sent.id });
      expect(recipients).toMatchObject([{ to: { name: "codex" } }, { to: { name: "alice" }, state: "read" }]);
    });
    expect((await codex.call("inbox", WAIT)).messages).toMatchObject([{ text: "STOP", priority: "urgent" }]);
    expect([await claude.takeTexts(), await stranger.takeTexts()]).toEqual([[], []]);
  });

  test("the results for a large group are short enough for every host", async ({ claude, connect }) => {
    await Promise.all(numbered(150, "agent-").map((name) => connect(name)));
    const sent = await claude.call("send", { to: "*", text: "STOP" });
    const about = { messageId: sent.id };
    for (const result of [sent, await claude.call("status", about), await claude.call("cancel", about)]) {
      expect(result.total).toBe(150);
      expect(Buffer.byteLength(JSON.stringify(result))).toBeLessThan(HOST_LIMIT_BYTES);
    }
  });

  test("an ask gathers every reply, and says who has left", async ({ claude, alice, bob }) => {
    answerAsks(alice, () => ({ text: "ready" }));
    const asked = claude.call("ask", { to: "*", text: "ready?" });
    await bob.awaitMessages(1);
    await bob.disconnect();
    const { status, replies, unread } = await asked;
    expect([status, unread]).toEqual(["answered", 0]);
    expect(replies.toSorted((a, b) => a.from.name.localeCompare(b.from.name))).toMatchObject([
      { from: { name: "alice" }, text: "ready" },
      { from: { name: "bob" }, replyErrorCode: "RECIPIENT_LEFT" },
    ]);
  });

  test("an ask says who is still to answer, and inbox brings the rest", async ({ claude, alice, bob }) => {
    const asked = await claude.call("ask", { to: "*", text: "ready?", ...BRIEFLY });
    expect(asked).toMatchObject({ status: "waiting", replies: [], note: expect.stringContaining(asked.id) });
    expect(asked.waitingFor.sort()).toEqual(["alice", "bob"]);
    for (const [text, client] of Object.entries({ yes: alice, no: bob })) {
      const [{ from, body }] = await client.awaitMessages(1);
      await client.reply(from, body, { text });
      expect(await claude.takeTexts({ replyTo: asked.id, ...WAIT })).toEqual([text]);
    }
    expect((await claude.call("inbox", { replyTo: asked.id, ...WAIT })).note).toContain("not open");
  });

  test("replies that do not fit in one result stay in the inbox", async ({ claude, connect }) => {
    const answers = numbered(6, "x".repeat(2000));
    for (const [index, text] of answers.entries()) answerAsks(await connect(`agent-${index}`), () => ({ text }));
    const asked = await claude.call("ask", { to: "*", text: "report" });
    expect(Buffer.byteLength(JSON.stringify(asked))).toBeLessThan(HOST_LIMIT_BYTES);
    const got = asked.replies.map(({ text }) => text);
    while (got.length < answers.length) got.push(...(await claude.takeTexts(WAIT)));
    expect(got.sort()).toEqual(answers);
  });
});

describe("the human", () => {
  test("is named in the instructions, and where a tool takes a target", async ({ claude }) => {
    expect(claude.getInstructions()).toContain("`human`");
    const { tools } = await claude.listTools();
    for (const name of ["send", "ask"]) {
      expect(tools.find((tool) => tool.name === name).inputSchema.properties.to.description).toContain("`human`");
    }
  });

  test("an ask waits although nobody listens", async ({ sandbox, claude }) => {
    const asked = claude.call("ask", { to: "human", text: "may I push?" });
    const [question] = await json(sandbox, ["inbox", "--as", "human", "--wait", "30s"]);
    expect(question).toMatchObject({ text: "may I push?", expectsReply: true, from: { name: "claude" } });
    await output(sandbox, ["reply", question.id, "yes"]);
    expect(await asked).toMatchObject({ status: "answered", reply: { text: "yes", from: { name: "human" } } });
  });

  test.for(["stopped waiting", "restarted", "got a new broker"])(
    "an answer reaches an agent that has %s",
    async (how, { sandbox, claude, serve }) => {
      const { id, status } = await claude.call("ask", { to: "human", text: "may I push?", ...BRIEFLY });
      expect(status).toBe("waiting");
      if (how === "restarted") await claude.close();
      if (how === "got a new broker") await sandbox.replaceBroker();
      expect(await inbox(sandbox, "human")).toMatchObject([{ id }]);
      await output(sandbox, ["reply", id, "yes"]);
      const agent = how === "restarted" ? await serve("claude") : claude;
      expect((await agent.call("inbox", WAIT)).messages).toMatchObject([{ replyTo: id, text: "yes" }]);
    },
  );

  test("is no name that a model can take", async ({ sandbox, claude, alice }) => {
    await alice.send("human", { text: "For the person" });
    expect(await claude.failure("join", { name: " Human" })).toMatchObject({ code: "INVALID_ARGUMENT" });
    expect(await inbox(sandbox, "human")).toHaveLength(1);
  });

  test("a question that is cancelled is never shown", async ({ sandbox, claude }) => {
    const { id } = await claude.call("ask", { to: "human", text: "may I push?", waitSeconds: 0 });
    expect(await claude.call("cancel", { messageId: id })).toMatchObject({ cancelled: true });
    expect(await inbox(sandbox, "human")).toEqual([]);
  });
});

test("bad arguments fail in a result that names the cause", async ({ claude }) => {
  for (const [name, args, code, reason] of [
    ["claim", { paths: "a.rs" }, "INVALID_ARGUMENT", /a\.rs.*sequence/],
    ["claim", { paths: [" "] }, "INVALID_ARGUMENT", /no path/],
    ["claim", { paths: numbered(1001) }, "TOO_LARGE", /1000 paths/],
    ["claim", { paths: ["a.rs"], reason: "x".repeat(2000) }, "TOO_LARGE", /Reason/],
    ["claim", { paths: ["a.rs"], waitSeconds: -1 }, "INVALID_ARGUMENT", /waitSeconds/],
    ["claim", { paths: ["a.rs"], release: "all" }, "INVALID_ARGUMENT", /not both/],
    ["claim", { release: "a.rs" }, "NOT_FOUND", /a\.rs.*"all"/],
    ["join", { pool: 7 }, "INVALID_ARGUMENT", /string/],
    ["join", { pool: "human" }, "INVALID_ARGUMENT", /human/],
    ["join", { pool: "*" }, "INVALID_ARGUMENT", /\*/],
    ["join", { pool: "claude" }, "ID_IN_USE", /claude.*session/],
    ["join", { pool: "x".repeat(300) }, "TOO_LARGE", /Pool name/],
    ["list", { idle: true }, "INVALID_ARGUMENT", /string/],
    ["list", { idle: "Claude" }, "INVALID_ARGUMENT", /yourself/],
    ["send", { to: "*", text: "hi" }, "NOT_FOUND", /Nobody else/],
    ["ask", { to: "*", text: "hi" }, "NOT_FOUND", /Nobody else/],
    ["ask", { to: "human", text: "" }, "INVALID_ARGUMENT", /text/],
  ]) {
    expect.soft(await claude.failure(name, args)).toEqual({ code, message: expect.stringMatching(reason) });
  }
  expect((await claude.call("claim")).claims).toEqual([]);
  expect((await claude.call("list")).self).not.toHaveProperty("pool");
});
