import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect } from "vitest";
import { eventually, expectNotice, rejection } from "./support/assertions.mjs";
import { expectListed, gate, intercom, jsonError, lines, listed, listen, output, start } from "./support/cli.mjs";
import { connectOld } from "./support/clients.mjs";
import { numbered, texts } from "./support/records.mjs";
import { test } from "./support/sandbox.mjs";
import { expectStatus } from "./support/states.mjs";

async function member(connect, name, options) {
  const client = await connect(name, options);
  await client.joinPool("builders");
  return client;
}

/** The one job that a member gets next. */
async function nextJob(client) {
  const jobs = await client.awaitMessages(1);
  expect(jobs).toHaveLength(1);
  const [{ from, body }] = jobs;
  return { ...body, text: body.content.text, answer: (text) => client.reply(from, body, { text }) };
}

const expectPool = (sandbox, pool) => expectListed(sandbox, "builders", { pool });
const worker = (sandbox, command) => start(sandbox, ["listen", "--as", "builders", "--pool", "--exec", command]);

describe.concurrent("a pool", () => {
  test("gives each job to one free member, the oldest first", async ({ sandbox, connect, alice }) => {
    const [one, two] = [await member(connect, "one"), await member(connect, "two")];
    const asks = numbered(4).map((text) => alice.ask("builders", { text }));
    const [first, second] = [await nextJob(one), await nextJob(two)];
    expect([first.text, second.text]).toEqual(["0", "1"]);
    const members = [
      { name: "one", free: false, job: { id: first.id, from: "alice" } },
      { name: "two", free: false, job: { id: second.id } },
    ];
    await expectPool(sandbox, { waiting: 2, members });

    await second.answer("done 1");
    await (await nextJob(two)).answer("done 2");
    await (await nextJob(two)).answer("done 3");
    expect(await one.takeTexts()).toEqual([]);
    await first.answer("done 0");
    expect((await Promise.all(asks)).map(({ content }) => content.text)).toEqual(numbered(4, "done "));
    await expectStatus(alice, second, { state: "answered", member: two.sessionId });
  });

  test("passes over a member that is busy", async ({ connect, alice }) => {
    const one = await member(connect, "one", { status: "thinking" });
    expect(await alice.send("builders", { text: "job" })).toMatchObject({ queued: true });
    expect(await one.takeTexts()).toEqual([]);
    one.updatePresence({ status: "idle" });
    expect((await nextJob(one)).text).toBe("job");
  });

  test("gives a dead member's job to another, and fails it after three", async ({ connect, alice }) => {
    let current = await member(connect, "first");
    const asking = rejection(alice.ask("builders", { text: "poison" }));
    const marks = [];
    for (const next of ["second", "third", "fourth"]) {
      marks.push((await nextJob(current)).redelivered);
      await current.disconnect();
      current = await member(connect, next);
    }
    expect(marks).toEqual([undefined, true, true]);
    const error = await asking;
    expect(error.message).toMatch(/3|three/);
    await expectStatus(alice, { id: error.reply.replyTo }, "failed");
    expect(await current.takeTexts()).toEqual([]);
  });

  test("tells the sender of a plain job that has failed", async ({ sandbox, alice }) => {
    for (let count = 0; count < 3; count++) worker(sandbox, "kill -9 $PPID");
    await expectPool(sandbox, { members: [{}, {}, {}] });
    const sent = await alice.send("builders", { text: "poison" });
    await expectNotice(alice, sent, "RECIPIENT_LEFT", "builders");
    await expectStatus(alice, sent, "failed");
  });

  test("never starts a job that was cancelled", async ({ connect, alice }) => {
    const one = await member(connect, "one");
    const asking = alice.ask("builders", { text: "first" });
    const first = await nextJob(one);
    const second = await alice.send("builders", { text: "second" });
    await alice.send("builders", { text: "third" });
    expect(await alice.cancel(second.id)).toMatchObject({ cancelled: true, state: "withdrawn" });
    expect(await alice.cancel(first.id)).toMatchObject({ cancelled: false });
    await rejection(asking);
    await first.answer("done");
    expect((await nextJob(one)).text).toBe("third");
  });

  test("leaves a job with its member across a broker crash", async ({ sandbox, connect, alice }) => {
    const [one, two] = [await member(connect, "one"), await member(connect, "two")];
    const asking = alice.ask("builders", { text: "long" });
    const job = await nextJob(one);
    await sandbox.replaceBroker();
    await expectPool(sandbox, {
      waiting: 0,
      members: expect.arrayContaining([expect.objectContaining({ job: expect.anything() })]),
    });
    await job.answer("done");
    expect((await asking).content.text).toBe("done");
    expect([await one.takeTexts(), await two.takeTexts()]).toEqual([[], []]);
  });

  test("keeps its jobs while it has no member, also across brokers", async ({ sandbox, connect, alice }) => {
    const one = await member(connect, "one");
    await one.leavePool();
    const asking = alice.ask("builders", { text: "later" });
    await expectPool(sandbox, { waiting: 1, members: [] });
    await sandbox.replaceBroker();
    await (await nextJob(await member(connect, "two"))).answer("done");
    expect((await asking).content.text).toBe("done");
    expect(await one.takeTexts()).toEqual([]);
  });

  test("answers an old client in the name that it has asked", async ({ sandbox, connect }) => {
    const one = await member(connect, "one");
    const old = await connectOld(sandbox, "old");
    const sent = await old.send("builders", { text: "job", expectsReply: true });
    expect(sent.delivered).toBe(true);
    await (await nextJob(one)).answer("done");
    expect(await old.awaitMessages(1)).toMatchObject([
      { from: { name: "builders", member: "one" }, body: { replyTo: sent.id } },
    ]);
  });

  test("is one group's", async ({ connect, alice }) => {
    await member(connect, "one", { group: "other" });
    expect(await alice.send("builders", { text: "job" })).toMatchObject({ code: "NOT_FOUND" });
  });

  test.for(["", " ", "*", "Human", "bob", "x".repeat(257), 7])(
    "cannot be called %j",
    async (name, { alice, bob: _ }) => {
      const { code } = await rejection(alice.joinPool(name));
      expect(["INVALID_ARGUMENT", "ID_IN_USE", "TOO_LARGE"]).toContain(code);
      expect(alice.isConnected()).toBe(true);
    },
  );
});

describe.concurrent("listen --pool", () => {
  test("runs many times, each with one job at a time", async ({ sandbox, alice }) => {
    const { command, open } = gate(sandbox);
    const path = join(sandbox.home, "jobs");
    const jobs = () => (existsSync(path) ? lines(readFileSync(path, "utf8")).sort() : []);
    for (let count = 0; count < 2; count++)
      worker(sandbox, `job=$(cat); echo $job >> jobs; ${command}; printf "did $job"`);
    await expectPool(sandbox, { members: [{ free: true }, { free: true }] });

    const asks = numbered(5).map((text) => alice.ask("builders", { text }));
    await expectPool(sandbox, { waiting: 3 });
    await eventually(() => expect(jobs()).toEqual(["0", "1"]));
    expect(await output(sandbox, ["list"])).toContain("pool · 0 of 2 free");
    open();
    expect((await Promise.all(asks)).map(({ content }) => content.text)).toEqual(numbered(5, "did "));
    expect(jobs()).toEqual(numbered(5));
    expect(await output(sandbox, ["ask", "builders", "more"])).toBe("did more");
  });

  test("shares its name with no other listener", async ({ sandbox, broker: _ }) => {
    await listen(sandbox, "single");
    expect(await jsonError(sandbox, ["listen", "--as", "single", "--pool"])).toMatchObject({ code: "ID_IN_USE" });
    worker(sandbox, "cat");
    await expectPool(sandbox, { members: [{}] });
    expect((await jsonError(sandbox, ["listen", "--as", "builders"])).message).toContain("is a pool");
  });

  test("takes the mail that was held for its name", async ({ sandbox, alice }) => {
    const sent = await alice.send("builders", { text: "early", hold: true });
    const process = worker(sandbox, "cat > done");
    await expectStatus(alice, sent, "read");
    await output(sandbox, ["wait", "builders", "--idle"]);
    expect(readFileSync(join(sandbox.home, "done"), "utf8")).toBe("early");
    expect(process.exitCode).toBe(null);
  });

  test("does not let inbox take a job", async ({ sandbox, connect, alice }) => {
    const one = await member(connect, "one", { status: "thinking" });
    await alice.send("builders", { text: "job" });
    expect((await intercom(sandbox, ["inbox", "--as", "builders"])).stdout).toBe("");
    expect((await listed(sandbox)).find(({ pool }) => pool).pool.waiting).toBe(1);
    one.updatePresence({ status: "idle" });
    expect(texts(await one.awaitMessages(1))).toEqual(["job"]);
  });
});
