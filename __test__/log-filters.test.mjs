import { describe, expect } from "vitest";
import { eventually } from "./support/assertions.mjs";
import {
  answerAsks,
  CONTROLS,
  expectListed,
  inbox,
  intercom,
  json,
  jsonError,
  jsonLines,
  lines,
  listen,
  output,
  start,
} from "./support/cli.mjs";
import { test } from "./support/sandbox.mjs";

const HOUR = 3_600_000;
const texts = (entries) => entries.map(({ text, state }) => text ?? state).join(" ");
const party = (name) => ({ id: `${name}-id`, name });
const said = (from, to, text, fields) => ({
  type: "message",
  at: 1000,
  group: "default",
  from: party(from),
  to: party(to),
  id: `${text}-0123456789`,
  text,
  ...fields,
});
const answering = (text) => ({ replyTo: `${text}-0123456789` });
const ended = (from, to, text, state) =>
  said(from, to, text, { type: "end", text: undefined, state, code: "SOME", reason: `It is ${state}` });
const write = (sandbox, entries) =>
  sandbox.write("history.jsonl", entries.map((entry) => `${JSON.stringify(entry)}\n`).join(""));

describe.concurrent("log --since", () => {
  // In this zone it is between 12:00 and 13:00 now, so no test meets a midnight.
  const now = Date.now();
  const east = 12 - new Date(now).getUTCHours();
  const env = { TZ: `LOCAL${-east}` };
  const midnight = now - (now % HOUR) - 12 * HOUR;
  const at = (hours) => midnight + hours * HOUR;
  const seconds = String(at(-3) / 1000);

  test.for([
    ["today", at(0)],
    [" Today ", at(0)],
    ["yesterday", at(-24)],
    ["yesterday 9:30", at(-14.5)],
    ["today 9am", at(9)],
    ["9:30", at(9.5)],
    ["09:30", at(9.5)],
    ["22:00", at(-2)],
    ["9pm", at(-3)],
    ["9:30 PM", at(-2.5)],
    ["12am", at(0)],
    ["12pm", at(12)],
    [seconds, at(-3)],
    [`${seconds}.5`, at(-3) + 500],
    ["@86400", 24 * HOUR],
  ])("%j starts at the right millisecond", async ([since, expected], { sandbox }) => {
    write(sandbox, [said("a", "b", "before", { at: expected - 1 }), said("a", "b", "after", { at: expected })]);
    expect(texts(await json(sandbox, ["log", "--since", since], { env }))).toBe("after");
  });

  test.for([
    ["7200", "new"],
    ["2h ago", "new"],
    ["02:00:00", "new"],
    ["99999999", "old new"],
    ["9999999999", "ancient old new"],
  ])("%j is a span, as in the first release", async ([since, expected], { sandbox }) => {
    const times = { ancient: 1, old: now - 3 * HOUR, new: now - HOUR };
    write(
      sandbox,
      Object.entries(times).map(([text, at]) => said("a", "b", text, { at })),
    );
    expect(texts(await json(sandbox, ["log", "--since", since], { env }))).toBe(expected);
  });

  test.for(["", "tomorrow", "25:00", "9:75", "13pm", "today 25:00", "@", "@soon", "noonish"])(
    "%j is refused, with what would do",
    async (since, { sandbox }) => {
      const message = expect.stringMatching(/--since.*yesterday.*9pm.*epoch seconds/);
      expect(await jsonError(sandbox, ["log", "--since", since])).toMatchObject({ exit: 2, message });
    },
  );
});

describe.concurrent("log --thread", () => {
  const STORY = [
    said("alice", "bob", "root", { expectsReply: true }),
    said("alice", "bob", "other"),
    said("bob", "alice", "left", answering("root")),
    said("bob", "alice", "right", answering("root")),
    said("bob", "alice", "aside", answering("other")),
    said("alice", "bob", "leaf", { ...answering("left"), at: 5000 }),
    ended("alice", "bob", "leaf", "expired"),
    said("bob", "alice", "orphan", answering("lost")),
    said("bob", "alice", "sibling", answering("lost")),
    said("rose", "ruby", "red", { group: "red" }),
    said("alice", "bob", "alices", { id: "m1" }),
    said("carol", "bob", "carols", { id: "m1" }),
    said("bob", "alice", "for-alice", { replyTo: "m1" }),
    said("alice", "bob", "twin1", { id: "same-start-1" }),
    said("alice", "bob", "twin2", { id: "same-start-2" }),
    said("alice", "bob", "long", { id: `${"x".repeat(253)}…` }),
  ];
  const WHOLE = "root left right leaf expired";

  test.for([
    [["root-0123456789"], WHOLE],
    [["right-0123456789"], WHOLE],
    [[" leaf-012 "], WHOLE],
    [["root-012", "--since", "@2"], "leaf"],
    [["aside-01"], "other aside"],
    [["orphan-0"], "orphan sibling"],
    [["lost-012"], "orphan sibling"],
    [["red-0123", "--all"], "red"],
    [["m1", "--with", "alice"], "alices for-alice"],
    [["m1", "--with", "carol"], "carols"],
    [["x".repeat(300)], "long"],
    [["root-012", "--problems"], "expired"],
  ])("%j shows: %s", async ([args, expected], { sandbox }) => {
    write(sandbox, STORY);
    expect(texts(await json(sandbox, ["log", "--thread", ...args]))).toBe(expected);
  });

  test.for([
    ["nothing-like-it", "NOT_FOUND", /nothing-like-it/],
    ["root", "NOT_FOUND", /8 characters/],
    ["", "NOT_FOUND", /8 characters/],
    ["red-0123", "NOT_FOUND", /--all/],
    ["same-start", "AMBIGUOUS", /same-start-1.*same-start-2/],
    ["m1", "AMBIGUOUS", /from alice.*from carol.*--with/],
  ])("%j is %s", async ([id, code, pattern], { sandbox }) => {
    write(sandbox, STORY);
    const message = expect.stringMatching(pattern);
    expect(await jsonError(sandbox, ["log", "--thread", id])).toEqual({ exit: 3, code, message });
  });

  test("follows a live conversation, with the answers to an ask to everyone", async ({
    sandbox,
    alice,
    bob,
    connect,
  }) => {
    const carol = await connect("carol");
    answerAsks(bob, () => ({ text: "bobs" }));
    const asking = alice.askAll({ text: "who?" });
    const [, ask] = await new Promise((resolve) => carol.once("message", (...event) => resolve(event)));
    const follower = start(sandbox, ["log", "--follow", "--json", "--thread", ask.id.slice(0, 8)]);
    const expectShown = (expected) =>
      eventually(() => expect(texts(jsonLines(follower.printed.stdout))).toBe(expected));
    await expectShown("who? bobs");
    await carol.send("alice", { text: "unrelated" });
    const reply = await carol.send("alice", { text: "carols", replyTo: ask.id });
    await asking;
    await alice.send("carol", { text: "thanks", replyTo: reply.id });
    await expectShown("who? bobs carols thanks");
    expect(lines(await output(sandbox, ["log", "--thread", reply.id]))).toHaveLength(4);
  });
});

describe.concurrent("log --problems", () => {
  const expectProblems = (sandbox, expected) =>
    eventually(async () => expect(await json(sandbox, ["log", "--problems"])).toMatchObject(expected));
  const problem = (problem, reason, fields) => ({ problem, reason: expect.stringMatching(reason), ...fields });

  test("has each once, with its reason, and nothing that went well", async ({ sandbox, alice, bob }) => {
    answerAsks(bob);
    await alice.ask("bob", { text: "fine" });
    await inbox(sandbox, "cron");
    await alice.cancel((await alice.send("cron", { text: "cancelled" })).id);
    const refused = await alice.send("nobody", { text: "hello?" });
    await listen(sandbox, "broken", ["--exec", "echo no disk >&2; exit 1"]);
    await intercom(sandbox, ["ask", "broken", "build it"]);
    const expired = await alice.send("cron", { text: "stale", expiresInMs: 300 });
    await expectProblems(sandbox, [
      problem("refused", /not found/, { id: refused.id }),
      problem("failed", /no disk/),
      problem("expired", /\w/, { id: expired.id, type: "end" }),
    ]);
    expect(lines(await output(sandbox, ["log", "--problems"]))).toEqual([
      expect.stringMatching(/alice → nobody \(refused\): \[id \S+\] .*not found.* — hello\?$/),
      expect.stringMatching(/cli → broken \(failed\): \[id \S+\] .*no disk.* — build it$/),
      expect.stringMatching(new RegExp(`alice → cron \\(expired\\): \\[id ${expired.id}\\] .* — stale$`)),
    ]);
  });

  test("has an ask that was read, once its sender has given up and until a reply comes", async ({
    sandbox,
    alice,
    bob,
  }) => {
    const abort = new AbortController();
    const asking = alice.ask("bob", { text: "well?", signal: abort.signal }).catch(() => {});
    await bob.awaitMessages(1);
    const { waitsFor } = await expectListed(sandbox, "alice", { waitsFor: [{ name: "bob" }] });
    await eventually(async () => expect(await output(sandbox, ["log"])).toMatch(/well\?.*\[read\]/));
    const follower = start(sandbox, ["log", "--problems", "--follow", "--json"]);
    expect(await json(sandbox, ["log", "--problems"])).toEqual([]);
    abort.abort();
    await asking;
    const unanswered = [problem("unanswered", /No reply/, { text: "well?" })];
    await expectProblems(sandbox, unanswered);
    await eventually(() => expect(jsonLines(follower.printed.stdout)).toMatchObject(unanswered));
    await bob.send("alice", { text: "late", replyTo: waitsFor[0].messageId });
    await expectProblems(sandbox, []);
  });

  test("has an ask whose recipient has left", async ({ sandbox, alice, bob }) => {
    const asking = alice.ask("bob", { text: "well?" }).catch(() => {});
    await bob.awaitMessages(1);
    await bob.disconnect();
    await asking;
    await expectProblems(sandbox, [problem("failed", /bob/)]);
  });

  test("has each recipient of a message to everyone, and those that did not answer", async ({
    sandbox,
    alice,
    bob,
    connect,
  }) => {
    answerAsks(bob);
    await connect("silent");
    await alice.askAll({ text: "who?", timeoutMs: 2000 });
    await expectProblems(sandbox, [problem("unanswered", /1 of 2/, { recipients: 2 })]);
  });

  test("reads a night's history without a broker", async ({ sandbox }) => {
    const notice = { ...answering("all"), replyError: "It is expired" };
    write(sandbox, [
      said("alice", "*", "all", { recipients: 3 }),
      ended("alice", "bob", "all", "expired"),
      said("bob", "alice", "notice", notice),
      ended("alice", "carol", "all", "failed"),
      said("alice", "bob", CONTROLS, { braked: true }),
      said("alice", "bob", "unread", { expectsReply: true }),
      ended("alice", "bob", "unread", "withdrawn"),
      { type: "gap", at: 1000, lost: 7 },
      said("rose", "ruby", "red", { group: "red", braked: true }),
      said("alice", "dave", "ignored", { expectsReply: true, at: 5000 }),
    ]);
    const shown = async (...args) =>
      (await json(sandbox, ["log", "--problems", ...args])).map((it) =>
        it.to ? `${it.problem} ${it.to.name}` : it.type,
      );
    expect(await shown()).toEqual([
      "expired bob",
      "failed carol",
      "braked bob",
      "unanswered bob",
      "gap",
      "unanswered dave",
    ]);
    expect(await shown("--since", "@2")).toEqual(["unanswered dave"]);
    expect(await shown("--all", "--with", "rose")).toEqual(["gap", "braked ruby"]);
    const printed = await output(sandbox, ["log", "--problems"]);
    expect(printed).toMatch(/\(braked\).*woke nobody — a\\u001b/);
    expect(lines(printed).join("")).not.toMatch(/\p{Cc}/u);
    expect(await output(sandbox, ["log"])).toContain("alice → bob (braked)");
  });

  test("is no diagram", async ({ sandbox }) => {
    expect(await intercom(sandbox, ["log", "--problems", "--mermaid"])).toMatchObject({ code: 2 });
  });
});
