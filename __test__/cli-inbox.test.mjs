import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect } from "vitest";
import { eventually, notBefore, rejection } from "./support/assertions.mjs";
import {
  expectListed,
  inbox,
  intercom,
  json,
  jsonError,
  jsonLines,
  listen,
  onClosedPipe,
  output,
} from "./support/cli.mjs";
import { CLIENTS, sendAll } from "./support/clients.mjs";
import { numbered } from "./support/records.mjs";
import { test } from "./support/sandbox.mjs";

const textsOf = (messages) => messages.map(({ text }) => text);

/** Has `sender` write to `name`, which fetches the message. Returns its id. */
async function handOver(sandbox, sender, name, messageId) {
  await inbox(sandbox, name);
  const { id } = await sender.send(name, { text: "well?", messageId });
  expect(await inbox(sandbox, name)).toMatchObject([{ id }]);
  return id;
}

describe.concurrent.for(CLIENTS)("with $name", ({ test, held, refused }) => {
  test("a job fetches its replies once, from any directory", async ({ sandbox, alice }) => {
    const [sent] = await json(sandbox, ["send", "alice", "report", "--as", "cron"]);
    const [{ from }] = await alice.takeMessages();
    const results = [await alice.send(from.id, { text: "by id", replyTo: sent.id })];
    results.push(await alice.send("CRON", { text: "by name" }));
    expect(results).toEqual([held, held]);
    expect(await alice.send("cron", { text: "well?", expectsReply: true })).toEqual(refused("NOT_FOUND", /./));

    const sender = { id: alice.sessionId, name: "alice", group: "default", cwd: "/project" };
    const usual = { timestamp: expect.any(Number), from: sender, expectsReply: false };
    expect(await inbox(sandbox, "cron", { cwd: "/" })).toEqual([
      { ...usual, id: results[0].id, text: "by id", replyTo: sent.id },
      { ...usual, id: results[1].id, text: "by name" },
    ]);
    expect(await output(sandbox, ["inbox", "--as", "cron"])).toBe("");
  });

  test("reply answers in the name that got the message", async ({ sandbox, alice }) => {
    const id = await handOver(sandbox, alice, "cron");
    expect(await output(sandbox, ["reply", id.slice(0, 8), "yes"], { cwd: "/" })).toBe("Delivered to alice\n");
    const body = { replyTo: id, content: { text: "yes" } };
    expect(await alice.takeMessages()).toMatchObject([{ from: { name: "cron" }, body }]);
  });
});

describe.concurrent("inbox", () => {
  test("prints the sender, the id, the text, attachments and errors", async ({ sandbox, alice }) => {
    await inbox(sandbox, "cron");
    const attachments = [{ type: "file", name: "a.txt", content: "inside" }];
    const { id } = await alice.send("cron", { text: "one\ntwo", attachments, replyTo: "x", replyError: "no luck" });
    const printed = await output(sandbox, ["inbox", "--as", "cron"]);
    for (const part of ["alice", id.slice(0, 8), "one\ntwo", "a.txt", "inside", "no luck"]) {
      expect(printed).toContain(part);
    }
  });

  test.for(["SIGTERM", "SIGKILL"])("outlasts a %s of the broker", async (signal, { sandbox, broker, alice }) => {
    await output(sandbox, ["send", "alice", "report", "--as", "cron"]);
    await alice.send("cron", { text: "thanks" });
    await alice.disconnect();
    broker.kill(signal);
    await broker.exited;
    expect(textsOf(await inbox(sandbox, "cron", { cwd: "/" }))).toEqual(["thanks"]);
    expect(await inbox(sandbox, "cron")).toEqual([]);
  });

  test("belongs to one name in one group", async ({ sandbox, alice }) => {
    await inbox(sandbox, "cron");
    await alice.send("cron", { text: "private" });
    expect(await inbox(sandbox, "other")).toEqual([]);
    expect(await json(sandbox, ["inbox", "--as", "cron", "--group", "red"])).toEqual([]);
    expect(textsOf(await inbox(sandbox, "Cron"))).toEqual(["private"]);
  });

  test("gives each message to one of several readers", async ({ sandbox, alice }) => {
    await inbox(sandbox, "cron");
    await sendAll(alice, "cron", numbered(300));
    const shares = await Promise.all(numbered(4).map(() => inbox(sandbox, "cron")));
    expect(textsOf(shares.flat()).sort()).toEqual(numbered(300).sort());
  });

  test("keeps what it could not write to a closed pipe", async ({ sandbox, alice }) => {
    await inbox(sandbox, "cron");
    await sendAll(alice, "cron", numbered(3));
    expect(await onClosedPipe(sandbox, ["inbox", "--as", "cron"])).toMatchObject({ code: 0, stderr: "" });
    expect(textsOf(await inbox(sandbox, "cron"))).toEqual(numbered(3));
  });

  test("--wait ends with the first mail, or with 4", async ({ sandbox, alice }) => {
    const error = await notBefore(300, () => jsonError(sandbox, ["inbox", "--as", "cron", "--wait", "0.3s"]));
    expect(error).toMatchObject({ exit: 4, code: "TIMEOUT" });
    const waiting = json(sandbox, ["inbox", "--as", "new", "--wait", "5m"]);
    await eventually(async () => expect((await alice.send("new", { text: "hi" })).code).not.toBe("NOT_FOUND"));
    expect(textsOf(await waiting)).toEqual(["hi"]);
  });
});

describe.concurrent("reply", () => {
  test("takes stdin and attachments, and is held for a sender that has left", async ({ sandbox, alice, connect }) => {
    const id = await handOver(sandbox, alice, "cron");
    await alice.disconnect();
    writeFileSync(join(sandbox.home, "a.txt"), "inside");
    const results = await json(sandbox, ["reply", id, "--attach", "a.txt"], { input: "yes\n" });
    expect(results).toEqual([{ id: expect.any(String), status: "held", confirmed: false }]);
    const content = { text: "yes\n", attachments: [{ name: "a.txt", content: "inside" }] };
    expect(await (await connect("alice")).awaitMessages(1)).toMatchObject([{ body: { replyTo: id, content } }]);
  });

  test("--error fails the ask", async ({ sandbox, alice }) => {
    const listener = await listen(sandbox, "cron", ["--json"]);
    const failed = rejection(alice.ask("cron", { text: "well?" }));
    const id = await eventually(() => jsonLines(listener.printed.stdout)[0].id);
    await output(sandbox, ["reply", id, "no luck", "--error"]);
    expect(await failed).toMatchObject({ code: "REPLY_ERROR", reply: { replyError: "no luck" } });
    await expectListed(sandbox, "alice", { waitsFor: [] });
  });

  test("answers a script's ask, in the group where it was asked", async ({ sandbox, broker: _ }) => {
    const listener = await listen(sandbox, "cron", ["--json", "--group", "red"]);
    const answer = output(sandbox, ["ask", "cron", "well?", "--group", "red"]);
    await output(sandbox, ["reply", await eventually(() => jsonLines(listener.printed.stdout)[0].id), "yes"]);
    expect(await answer).toBe("yes");
  });

  test("exits with 3 for an id that no message has", async ({ sandbox, alice }) => {
    const stderr = expect.stringContaining("0123abcd");
    expect(await intercom(sandbox, ["reply", "0123abcd", "yes"])).toMatchObject({ code: 3, stdout: "", stderr });
    const id = await handOver(sandbox, alice, "cron");
    for (const unknown of [id.slice(0, 7), "%%%%%%%%"]) {
      expect(await jsonError(sandbox, ["reply", unknown, "yes"])).toMatchObject({ exit: 3, code: "NOT_FOUND" });
    }
  });

  test("--as and --to choose among messages with one id", async ({ sandbox, alice, bob, connect }) => {
    const carol = await connect("carol");
    await handOver(sandbox, alice, "cron", "m1");
    await handOver(sandbox, bob, "cron", "m1");
    await handOver(sandbox, carol, "hook", "m1");
    for (const choice of [[], ["--as", "cron"]]) {
      expect(await jsonError(sandbox, ["reply", "m1", "yes", ...choice])).toMatchObject({ exit: 3, code: "AMBIGUOUS" });
    }
    await output(sandbox, ["reply", "m1", "for bob", "--to", "bob"]);
    await output(sandbox, ["reply", "m1", "from hook", "--as", "hook"]);
    const received = await Promise.all([alice, bob, carol].map((client) => client.takeTexts()));
    expect(received).toEqual([[], ["for bob"], ["from hook"]]);
  });
});
