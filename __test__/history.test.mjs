import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { describe, expect } from "vitest";
import { eventually } from "./support/assertions.mjs";
import { CONTROLS, intercom, json, jsonLines, lines, output, start, startProgram } from "./support/cli.mjs";
import { CLIENTS, DELIVERED, sendAll, sendAsk } from "./support/clients.mjs";
import { MiB, numbered } from "./support/records.mjs";
import { fixturePath, test } from "./support/sandbox.mjs";

const CUT_BYTES = 4096;
const historyPath = (sandbox, name = "history.jsonl") => join(sandbox.intercomDir, name);
const party = ({ sessionId }, name) => ({ id: sessionId, name });
const messageTexts = (entries) => entries.filter(({ type }) => type === "message").map(({ text }) => text);

/** The journal's entries, once one of them has these fields. */
function journalWith(sandbox, fields) {
  return eventually(() => {
    const entries = jsonLines(readFileSync(historyPath(sandbox), "utf8"));
    expect(entries).toContainEqual(expect.objectContaining(fields));
    return entries;
  });
}

describe.concurrent.for(CLIENTS)("with $name", ({ test }) => {
  test("the journal has joins, messages, refusals and departures", async ({ sandbox, alice, bob }) => {
    const [from, to] = [party(alice, "alice"), party(bob, "bob")];
    const attachments = [{ type: "file", name: "a.txt", content: "secret é\n" }];
    const ask = await alice.send("bob", { text: "well?", expectsReply: true, attachments });
    const reply = await bob.send("alice", { text: "no", replyTo: ask.id, replyError: "busy" });
    const refused = await alice.send("nobody", { text: "hello?" });
    await bob.disconnect();
    const held = await alice.send("bob", { text: "later" });
    await alice.updatePresenceAcked({ group: "red" });

    const reason = expect.stringContaining("Session not found");
    const expected = [
      { type: "joined", from, cwd: "/project" },
      { type: "joined", from: to, cwd: "/project" },
      { from, to, id: ask.id, text: "well?", expectsReply: true, attachments: [{ name: "a.txt", bytes: 10 }] },
      { from: to, to: from, id: reply.id, text: "no", replyTo: ask.id, replyError: "busy" },
      { type: "refusal", from, to: { name: "nobody" }, code: "NOT_FOUND", reason, id: refused.id, text: "hello?" },
      { type: "left", from: to, cwd: "/project" },
      { from, to, id: held.id, text: "later", held: true },
      { type: "left", from, cwd: "/project" },
      { type: "joined", group: "red", from, cwd: "/project" },
    ].map((fields) => ({ type: "message", at: expect.any(Number), group: "default", ...fields }));
    expect(await journalWith(sandbox, { group: "red" })).toEqual(expected);
    expect(await json(sandbox, ["log", "--all"])).toEqual(expected);
    expect(statSync(historyPath(sandbox)).mode & 0o777).toBe(0o600);
  });
});

describe.concurrent("the journal", () => {
  test("has the broker's notices, and a retry or a hand-over only once", async ({ sandbox, alice, bob, connect }) => {
    const ask = await sendAsk(alice, "bob");
    await bob.disconnect();
    for (const _ of numbered(2)) await alice.send("bob", { text: "held", messageId: "m1" });
    await (await connect("bob")).awaitMessages(1);
    for (const _ of numbered(2)) await alice.send("bob", { text: "live", messageId: "m2" });
    await alice.send("bob", { text: "end" });
    const entries = await journalWith(sandbox, { text: "end" });
    expect(messageTexts(entries)).toEqual(["well?", expect.stringContaining("bob"), "held", "live", "end"]);
    expect(entries.find(({ replyTo }) => replyTo === ask.id)).toMatchObject({ replyError: expect.any(String) });
  });

  test("cuts a long text between characters, and marks it", async ({ sandbox, alice, bob }) => {
    const long = ["x", "é", "漢", "😀", '"', "\\", "\n", "\x01", "\ud83d"].flatMap((unit) =>
      numbered(6).map((shift) => "x".repeat(shift) + unit.repeat(5000)),
    );
    const fits = "x".repeat(CUT_BYTES);
    await sendAll(alice, "bob", [...long, fits]);
    const entries = (await journalWith(sandbox, { text: fits, type: "message" })).slice(2);
    expect(await bob.takeTexts()).toEqual([...long, fits]);
    for (const [index, text] of long.entries()) {
      const { cut, text: kept } = entries[index];
      expect(cut).toBe(true);
      expect(Buffer.from(text).subarray(0, Buffer.byteLength(kept)).equals(Buffer.from(kept))).toBe(true);
      expect(Buffer.byteLength(kept)).toBeLessThanOrEqual(CUT_BYTES);
      expect(Buffer.byteLength(JSON.stringify(kept))).toBeGreaterThan(CUT_BYTES - 16);
    }
    await eventually(async () => expect((await json(sandbox, ["log"])).at(-1)).toMatchObject({ text: fits }));
    expect((await json(sandbox, ["log"])).at(-1).cut).toBeUndefined();
  });

  test("bounds every other field", async ({ sandbox, alice, connect }) => {
    const long = "é".repeat(500);
    const huge = long.repeat(200);
    const sender = await connect(long, { cwd: huge });
    const attachments = numbered(100).map(() => ({ type: "file", name: long, content: "" }));
    await sender.send("alice", { text: "hi", messageId: long, replyTo: huge, replyError: huge, attachments });
    await sender.send(`${long}x`, { text: "hi" });
    await alice.disconnect();
    const entries = await journalWith(sandbox, { type: "left" });
    const cut = expect.stringMatching(/^é{120,128}…$/);
    expect(entries[2]).toMatchObject({ from: { name: cut }, id: cut, replyTo: cut });
    expect(entries[2].attachments).toEqual(Array(32).fill({ name: cut, bytes: 0 }));
    expect(entries[3]).toMatchObject({ type: "refusal", to: { name: cut } });
    expect(statSync(historyPath(sandbox)).size).toBeLessThan(32 * 1024);
  });

  test("has no owner token or capability", async ({ sandbox, connect }) => {
    const boss = await connect("boss", { ownerToken: "owner-secret" });
    const supervisor = await boss.authorizeSupervisorChild("child");
    const child = await connect("child", { supervisor, group: "red" });
    expect(await child.sendToSupervisor(boss.sessionId, { text: "help" })).toEqual(DELIVERED);
    const written = JSON.stringify(await journalWith(sandbox, { text: "help" }));
    for (const secret of ["owner-secret", ...supervisor.capability.split(".")]) expect(written).not.toContain(secret);
  });

  test.extend({ config: { historyMegabytes: 0.1 } })(
    "stays within its size, and log --follow misses nothing",
    async ({ sandbox, alice, bob: _ }) => {
      const follower = start(sandbox, ["log", "--follow", "--json"]);
      const texts = numbered(80, "x".repeat(3000));
      for (let sent = 10; sent <= texts.length; sent += 10) {
        await sendAll(alice, "bob", texts.slice(sent - 10, sent));
        await eventually(() => expect(messageTexts(jsonLines(follower.printed.stdout)).length).toBe(sent));
      }
      expect(messageTexts(jsonLines(follower.printed.stdout))).toEqual(texts);

      const files = readdirSync(sandbox.intercomDir).filter((name) => name.startsWith("history"));
      expect(files).toEqual(["history.1.jsonl", "history.jsonl"]);
      const [older, newer] = files.map((name) => statSync(historyPath(sandbox, name)));
      expect(older.size + newer.size).toBeLessThanOrEqual(0.1 * MiB);
      expect([older.mode & 0o777, newer.mode & 0o777]).toEqual([0o600, 0o600]);
      const kept = messageTexts(await json(sandbox, ["log"]));
      expect(kept.length).toBeGreaterThan(15);
      expect(kept).toEqual(texts.slice(-kept.length));
    },
  );

  test.for([
    [8 * MiB - 1000, false],
    [8 * MiB, true],
  ])("by default, a file of %i bytes is full: %s", async ([bytes, isFull], { sandbox }) => {
    sandbox.write("history.jsonl", `${'{"type":"gap","at":1,"lost":1}'.padEnd(bytes - 1)}\n`);
    await sandbox.startBroker();
    await sandbox.connect("alice");
    await journalWith(sandbox, { type: "joined" });
    expect(existsSync(historyPath(sandbox, "history.1.jsonl"))).toBe(isFull);
  });

  test("loses only the line that a crash tore", async ({ sandbox }) => {
    const whole = { type: "joined", at: 1, group: "default", from: { name: "earlier" }, cwd: "/" };
    sandbox.write(
      "history.jsonl",
      Buffer.from(`${JSON.stringify(whole)}\n{"type":"message","text":"漢`).subarray(0, -1),
    );
    expect(await json(sandbox, ["log"])).toEqual([whole]);
    await sandbox.startBroker();
    await sandbox.connect("alice");
    await eventually(async () => {
      expect(await json(sandbox, ["log"])).toMatchObject([whole, { from: { name: "alice" } }]);
    });
  });

  test("is complete after a SIGTERM", async ({ sandbox, broker, connect }) => {
    await (await connect("alice")).disconnect();
    broker.kill("SIGTERM");
    await broker.exited;
    expect(await json(sandbox, ["log"])).toMatchObject([{ type: "joined" }, { type: "left" }]);
  });

  test.extend({ config: { history: false } })("can be turned off", async ({ sandbox, broker, alice }) => {
    await output(sandbox, ["send", "alice", "hi"]);
    await alice.disconnect();
    broker.kill("SIGTERM");
    await broker.exited;
    expect(existsSync(historyPath(sandbox))).toBe(false);
    expect(await intercom(sandbox, ["log"])).toMatchObject({ code: 0, stdout: "" });
  });

  test("counts what a stalled disk cost, and routing goes on", async ({ sandbox }) => {
    mkdirSync(sandbox.intercomDir, { recursive: true });
    execFileSync("mkfifo", [historyPath(sandbox)]);
    await sandbox.startBroker();
    const [alice] = [await sandbox.connect("alice"), await sandbox.connect("bob")];
    const texts = numbered(1500, "x".repeat(4000));
    expect(await sendAll(alice, "bob", texts)).toEqual(texts.map(() => DELIVERED));

    // Opened for writing too, the pipe does not end each time the broker closes it.
    const disk = startProgram(sandbox, "sh", ["-c", 'exec cat <> "$0"', historyPath(sandbox)]);
    await eventually(() => expect(disk.printed.stdout.includes('"gap"')).toBe(true));
    await alice.send("bob", { text: "the end" });
    await eventually(() => expect(/the end.*\n/.test(disk.printed.stdout)).toBe(true));
    const entries = jsonLines(disk.printed.stdout);
    expect(entries).toContainEqual({ type: "gap", at: expect.any(Number), lost: expect.any(Number) });
    expect(entries.reduce((sum, { lost = 1 }) => sum + lost, 0)).toBe(2 + texts.length + 1);
  });

  test("that cannot be written leaves routing alone", async ({ sandbox }) => {
    mkdirSync(historyPath(sandbox), { recursive: true });
    await sandbox.startBroker();
    const alice = await sandbox.connect("alice");
    await output(sandbox, ["send", "alice", "hi"]);
    expect(await alice.takeTexts()).toEqual(["hi"]);
    await eventually(() => expect(readFileSync(sandbox.logPath, "utf8")).toContain("history"));
  });
});

describe.concurrent("log", () => {
  const said = (at, from, to, text, fields) => ({
    type: "message",
    at,
    group: "default",
    from: { id: `${from}-id`, name: from },
    to: { id: `${to}-id`, name: to },
    id: `${text}-id`,
    text,
    ...fields,
  });
  const write = (sandbox, entries) =>
    sandbox.write("history.jsonl", entries.map((entry) => `${JSON.stringify(entry)}\n`).join(""));
  const STORY = [
    said(Date.parse("2020-03-01T04:30Z"), "alice", "bob", "first", { expectsReply: true }),
    said(Date.parse("2020-03-01T05:30Z"), "bob", "alice", "second", { replyTo: "first-id" }),
    said(Date.now() - 3_600_000, "rose", "alice", "third", { group: "red" }),
    said(Date.now(), "carol", "bob", "fourth"),
  ];

  test.for([
    [[], "first second fourth"],
    [["--all"], "first second third fourth"],
    [["--group", "red"], "third"],
    [["--all", "--since", "30m"], "fourth"],
    [["--all", "--since", "1h 30m"], "third fourth"],
    [["--since", "2020-03-01"], "first second fourth"],
    [["--since", "2020-03-01 14:00"], "second fourth"],
    [["--since", "2020-03-01T05:00:00Z"], "second fourth"],
    [["--with", "ALICE"], "first second"],
    [["--with", "carol-id"], "fourth"],
    [["--with", "alice", "--all", "--since", "2d"], "third"],
  ])("%j shows: %s", async ([args, expected], { sandbox }) => {
    write(sandbox, STORY);
    expect(messageTexts(await json(sandbox, ["log", ...args], { env: { TZ: "JST-9" } })).join(" ")).toBe(expected);
  });

  test("prints each kind of line in words, and passes over what it does not know", async ({ sandbox }) => {
    const at = Date.now();
    const unknown = { type: "from-the-future", at, group: "default" };
    write(sandbox, [
      { type: "joined", at, group: "default", from: { name: "alice" }, cwd: "/project" },
      said(at, "alice", "bob", CONTROLS, { cut: true, attachments: [{ name: "a.txt", bytes: 12 }], extra: 1 }),
      said(at, "alice", "nobody", "hello?", { type: "refusal", code: "NOT_FOUND", reason: "Session not found" }),
      { type: "gap", at, lost: 1234 },
      unknown,
      { type: "left", at, group: "default", from: { id: "nameless-id" }, cwd: "/project" },
    ]);
    const printed = await output(sandbox, ["log"]);
    const parts = [
      /alice.*joined/,
      /alice.*bob.*a\\u001b\[2Jb/s,
      /a\.txt/,
      /Session not found/,
      /1,?234/,
      /nameless.*left/,
    ];
    for (const part of parts) expect(printed).toMatch(part);
    expect(lines(printed).join("")).not.toMatch(/[^\P{Cc}\t]/u);
    expect(await json(sandbox, ["log"])).toContainEqual(unknown);
  });

  test("--follow waits for a journal that is not there yet, until Ctrl-C", async ({ sandbox }) => {
    const follower = start(sandbox, ["log", "--follow", "--with", "bob"]);
    await output(sandbox, ["list"]);
    await sandbox.connect("alice");
    await sandbox.connect("bob");
    await eventually(() => expect(follower.printed.stdout).toContain("bob"));
    follower.kill("SIGINT");
    const { stdout, stderr } = await follower.exited;
    expect([lines(stdout).length, stderr]).toEqual([1, ""]);
  });

  test("--mermaid draws the conversation", async ({ sandbox }) => {
    write(sandbox, STORY);
    const diagram = await output(sandbox, ["log", "--mermaid"]);
    expect(diagram).toMatch(/^sequenceDiagram\n/);
    const aliases = [...diagram.matchAll(/participant (\w+) as (.*)/g)];
    const nameOf = Object.fromEntries(aliases.map(([, alias, name]) => [alias, name]));
    const arrows = [...diagram.matchAll(/(\w+) ?--?(?:>>|\)) ?(\w+): (.*)/g)];
    expect(arrows.map(([, from, to, text]) => [nameOf[from], nameOf[to], text])).toEqual([
      ["alice", "bob", "first"],
      ["bob", "alice", "second"],
      ["carol", "bob", "fourth"],
    ]);
  });

  test("--mermaid keeps names and texts from being read as syntax", async ({ sandbox }) => {
    const odd = ["end", "a;b", "a\nparticipant b", "<b>bold</b>", "%%{init: {}}%%", "#35;", "$$x$$", "```", CONTROLS];
    write(
      sandbox,
      odd.map((word) => said(1, word, "bob", word)),
    );
    const [, ...statements] = lines(await output(sandbox, ["log", "--mermaid"]));
    expect(statements).toHaveLength(odd.length * 2 + 1);
    for (const statement of statements) {
      const [, label] = statement.match(/^ *(?:participant \w+ as|\w+ ?--?(?:>>|\)) ?\w+:) (.+)$/);
      expect(label.replaceAll(/#\w+;/g, "")).not.toMatch(/[;#<`\p{Cc}]|%%|\$\$/u);
    }
  });
});

test("a history of format 1, as the first release wrote it, is read whole", async ({ sandbox }) => {
  const written = readFileSync(fixturePath("history-format-1.jsonl"), "utf8");
  sandbox.write("history.jsonl", written);
  expect(await json(sandbox, ["log", "--all"])).toEqual(jsonLines(written));
});
