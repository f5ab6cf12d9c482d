import { describe, expect } from "vitest";
import { eventually } from "./support/assertions.mjs";
import { CONTROLS, expectListed, inbox, json, jsonLines, lines, listed, output, start } from "./support/cli.mjs";
import { connectOld, sendAsk } from "./support/clients.mjs";
import { names, numbered } from "./support/records.mjs";
import { test } from "./support/sandbox.mjs";
import { dialAs } from "./support/wire.mjs";

const rows = (text) => lines(text).map((line) => line.split("\t"));

describe.concurrent("list", () => {
  test("of nobody prints nothing", async ({ sandbox }) => {
    expect(await output(sandbox, ["list"])).toBe("");
    expect(await json(sandbox, ["list"])).toEqual([{ sessions: [] }]);
  });

  test("shows who is there, who waits and who has mail", async ({ sandbox, alice, connect }) => {
    const old = await connectOld(sandbox, "old", { status: "thinking" });
    const gone = await connect("gone", { cwd: "/elsewhere" });
    const goneId = gone.sessionId;
    await gone.disconnect();
    await (await connect("forgotten")).disconnect();
    for (const text of ["one", "two"]) await alice.send("gone", { text });
    const ask = await sendAsk(old, "alice");

    const usual = { group: "default", cwd: "/project", model: "test-model", pid: 4242, connected: true, heldMail: 0 };
    const wait = { id: alice.sessionId, name: "alice", messageId: ask.id, waitedMs: expect.any(Number) };
    const sessions = await listed(sandbox);
    expect(sessions).toEqual([
      { ...usual, id: alice.sessionId, name: "alice", waitsFor: [] },
      { ...usual, id: old.sessionId, name: "old", status: "thinking", waitsFor: [wait] },
      expect.objectContaining({ id: goneId, name: "gone", cwd: "/elsewhere", connected: false, heldMail: 2 }),
    ]);
    const none = expect.stringMatching(/^[-0]?$/);
    expect(rows(await output(sandbox, ["list"]))).toEqual([
      ["alice", alice.sessionId, "default", none, none, none, "/project"],
      ["old", old.sessionId, "default", "thinking", expect.stringContaining("alice"), none, "/project"],
      ["gone", goneId, "default", "away", none, "2", "/elsewhere"],
    ]);

    await eventually(async () => {
      expect((await listed(sandbox))[1].waitsFor[0].waitedMs).toBeGreaterThan(sessions[1].waitsFor[0].waitedMs);
    });
    await alice.send("old", { text: "yes", replyTo: ask.id });
    await expectListed(sandbox, "old", { waitsFor: [] });
  });

  test("shows one group, or with --all every group", async ({ sandbox, alice: _, connect }) => {
    await connect("rose", { group: "red" });
    expect(names(await listed(sandbox))).toEqual(["alice"]);
    expect(names(await listed(sandbox, ["--group", "red"]))).toEqual(["rose"]);
    expect(await listed(sandbox, ["--all"])).toMatchObject([{ group: "default" }, { group: "red" }]);
  });

  test("keeps a session to one line of seven fields, whatever it calls itself", async ({ sandbox, connect }) => {
    const odd = `${CONTROLS}\th\ni`;
    await connect(odd, { status: odd, cwd: odd });
    await connect(undefined);
    const table = rows(await output(sandbox, ["list"]));
    expect(table.map((row) => row.length)).toEqual([7, 7]);
    expect(table.flat().join("")).not.toMatch(/\p{Cc}/u);
    expect(table[0][0]).toContain("a\\u001b[2Jb");
    expect((await listed(sandbox))[0]).toMatchObject({ name: odd, status: odd, cwd: odd });
  });

  test("shows 200 sessions", async ({ sandbox, broker: _ }) => {
    const all = numbered(200, "agent-");
    await Promise.all(all.map((name) => dialAs(sandbox, name)));
    expect(names(await listed(sandbox)).sort()).toEqual(all.sort());
  });
});

test.concurrent("top --json prints one listing after another", async ({ sandbox, alice: _, connect }) => {
  const top = start(sandbox, ["top", "--json"]);
  await eventually(() => expect(jsonLines(top.printed.stdout)).not.toEqual([]));
  await connect("rose", { group: "red" });
  const sessions = await listed(sandbox, ["--all"]);
  expect(names(sessions)).toEqual(["alice", "rose"]);
  await eventually(() => expect(jsonLines(top.printed.stdout).at(-1)).toEqual({ sessions }));
});

test.concurrent("listing and fetching are seen by nobody", async ({ sandbox, alice }) => {
  const top = start(sandbox, ["top", "--json"]);
  await eventually(() => expect(top.printed.stdout).toContain("alice"));
  for (const args of [["list"], ["list", "--all"], ["log"]]) await output(sandbox, args);
  await inbox(sandbox, "cron");
  expect(names(await alice.listSessions())).toEqual(["alice"]);
  expect(names(await listed(sandbox, ["--all"]))).toEqual(["alice"]);
  expect(await alice.takeEvents()).toEqual([]);

  await output(sandbox, ["send", "alice", "hi"]);
  expect((await alice.takeEvents()).map(([name]) => name)).toEqual(["message"]);
  await eventually(async () => {
    expect(await json(sandbox, ["log"])).toMatchObject([{ type: "joined", from: { name: "alice" } }, { text: "hi" }]);
  });
});
