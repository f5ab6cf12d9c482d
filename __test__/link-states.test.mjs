// What is known of a message on another machine, and the targets that a team uses.
import { describe, expect } from "vitest";
import { eventually, rejection } from "./support/assertions.mjs";
import { answerAsks, inbox, json, output, start } from "./support/cli.mjs";
import { connectOld } from "./support/clients.mjs";
import { seen, startLink, startMachines, startNats } from "./support/nats.mjs";
import { names, texts } from "./support/records.mjs";
import { test as base } from "./support/sandbox.mjs";
import { connectBusy, expectStatus, visit } from "./support/states.mjs";

/** `alice` is on the machine `laptop`. `busy` is on `box`, and reads nothing by itself. */
const test = base.extend({
  server: async ({ sandbox }, use) => use(await startNats(sandbox, { jetstream: true })),
  machines: async ({ sandbox, server }, use) => use(await startMachines(sandbox, server.url, ["laptop", "box"])),
  laptop: ({ machines }, use) => use(machines[0]),
  box: ({ machines }, use) => use(machines[1]),
  alice: async ({ laptop }, use) => use(await laptop.connect("alice")),
  busy: async ({ box, alice }, use) => {
    const busy = await connectBusy(box, "busy");
    await Promise.all([seen(alice, "busy@box"), seen(busy.client, "alice@laptop")]);
    await use(busy);
  },
});

const states = ({ recipients }) => Object.fromEntries(recipients.map(({ to, state }) => [to.name, state]));

async function stopLink(box, alice) {
  box.link.kill("SIGINT");
  await box.link.exited;
  await eventually(async () => expect(names(await alice.listSessions())).toEqual(["alice"]));
}

describe.concurrent("a message on another machine", () => {
  test("is followed until it is read, and keeps its priority", async ({ laptop, alice, busy }) => {
    const sent = await alice.send("busy@box", { text: "one", priority: "urgent" });
    await busy.awaitQueued(1);
    expect(await alice.status(sent.id)).toMatchObject({ state: "delivered", to: { name: "busy@box" } });
    expect(busy.queue.drain()).toMatchObject([{ message: { priority: "urgent" } }]);
    expect(await json(laptop, ["status", sent.id, "--wait", "read"])).toMatchObject([
      { at: { read: expect.any(Number) } },
    ]);
    expect(await alice.cancel(sent.id)).toMatchObject({ cancelled: false, code: "TOO_LATE" });
  });

  test("is taken back or replaced while it is unread", async ({ laptop, alice, busy }) => {
    const [first] = await json(laptop, ["send", "busy@box", "first"]);
    const second = await alice.send("busy@box", { text: "second" });
    await busy.awaitQueued(2);
    expect(await json(laptop, ["cancel", first.id])).toMatchObject([{ cancelled: true, state: "withdrawn" }]);
    expect(await alice.send("busy@box", { text: "third", replaces: second.id })).toMatchObject({
      replaced: { cancelled: true },
    });
    await eventually(() => expect(busy.queue.size).toBe(1));
    expect(busy.read()).toEqual(["third"]);
    expect(await alice.takeTexts()).toEqual([]);
  });

  test.for(["is cancelled", "loses its sender"])("is withdrawn with an ask that %s", async (how, { alice, busy }) => {
    const abort = new AbortController();
    const asking = rejection(alice.ask("busy@box", { text: "deploy", signal: abort.signal }));
    await busy.awaitQueued(1);
    await (how === "is cancelled" ? abort.abort() : alice.disconnect());
    await asking;
    await busy.awaitQueued(0);
  });

  test("that expires there is expired here, with one notice", async ({ box, alice }) => {
    await visit(box, "away");
    const sent = await alice.send("away@box", { text: "soon", expiresInMs: 500 });
    expect(await alice.awaitMessages(1)).toMatchObject([
      { body: { replyTo: sent.id, replyError: expect.stringContaining("expired") } },
    ]);
    await expectStatus(alice, sent, { state: "expired", code: "MAIL_EXPIRED" });
    expect(await alice.takeTexts()).toEqual([]);
  });

  test("keeps its time through JetStream", async ({ server, box, alice, busy }) => {
    await stopLink(box, alice);
    await busy.client.disconnect();
    const brief = await alice.send("busy@box", { text: "brief", expiresInMs: 1 });
    expect((await alice.send("busy@box", { text: "an hour", expiresInMs: 3_600_000 })).reason).toContain("60 minutes");
    const lasting = await alice.send("busy@box", { text: "a week" });
    expect(lasting.reason).toContain("7 days");
    await startLink(box, server.url, "box");
    expect(await alice.awaitMessages(1)).toMatchObject([
      { body: { replyTo: brief.id, replyError: expect.stringContaining("expired") } },
    ]);

    const minutes = (await (await box.connect("busy")).awaitMessages(2)).map(
      ({ body }) => Math.ceil(body.expiresInMs / 600_000) * 10,
    );
    expect(minutes).toEqual([60, 7 * 24 * 60]);
  });

  test("expires in JetStream with a notice, if its machine stays away", async ({ box, alice, busy: _ }) => {
    await stopLink(box, alice);
    const sent = await alice.send("busy@box", { text: "soon", expiresInMs: 500 });
    expect(await alice.awaitMessages(1)).toMatchObject([
      { body: { replyTo: sent.id, replyErrorCode: "MAIL_EXPIRED" } },
    ]);
    await expectStatus(alice, sent, "expired");
  });

  test("is taken back while it waits in JetStream, and the others keep their order", async ({ server, box, alice }) => {
    const bob = await box.connect("bob");
    await seen(alice, "bob@box");
    await stopLink(box, alice);
    const sent = await Promise.all(["one", "deploy", "two"].map((text) => alice.send("bob@box", { text })));
    const old = await alice.send("bob@box", { text: "old" });
    expect(await alice.cancel(sent[1].id)).toMatchObject({ cancelled: false, code: "UNCONFIRMED" });
    await alice.send("bob@box", { text: "new", replaces: old.id });
    await startLink(box, server.url, "box");
    await alice.send("bob@box", { text: "live" });
    expect(texts(await bob.awaitMessages(4))).toEqual(["one", "two", "new", "live"]);
    await expectStatus(alice, sent[1], "withdrawn");
    await expectStatus(alice, old, "withdrawn");
    expect(await alice.takeTexts()).toEqual([]);
  });

  test("that ends while its machine sleeps is not delivered on waking", async ({ box, alice }) => {
    const bob = await box.connect("bob");
    await seen(alice, "bob@box");
    box.link.kill("SIGSTOP");
    try {
      const [brief, deploy] = await Promise.all([
        alice.send("bob@box", { text: "brief", expiresInMs: 1 }),
        alice.send("bob@box", { text: "deploy" }),
      ]);
      await eventually(async () => expect((await alice.cancel(deploy.id)).reason).toContain("When that returns"));
      await expectStatus(alice, brief, "expired");
    } finally {
      box.link.kill("SIGCONT");
    }
    await alice.send("bob@box", { text: "awake" });
    expect(texts(await bob.awaitMessages(1))).toEqual(["awake"]);
  });

  test("is withdrawn when its machine returns", async ({ server, box, alice, busy }) => {
    const sent = await alice.send("busy@box", { text: "deploy" });
    await busy.awaitQueued(1);
    await stopLink(box, alice);
    expect(await alice.status(sent.id)).toMatchObject({
      state: "delivered",
      reason: expect.stringContaining("does not answer"),
    });
    expect(await alice.cancel(sent.id)).toMatchObject({ cancelled: false, code: "UNCONFIRMED" });
    await startLink(box, server.url, "box");
    await busy.awaitQueued(0);
    await expectStatus(alice, sent, "withdrawn");
  });
});

test("a session that dies with its broker leaves the other machine's listing", async ({ box, alice }) => {
  await connectOld(box, "old");
  await seen(alice, "old@box");
  await box.replaceBroker();
  await eventually(async () => expect(names(await alice.listSessions())).toEqual(["alice"]));
});

describe.concurrent("everyone", () => {
  test("is reached on each machine once, with a state each", async ({ sandbox, server, laptop, box, alice, busy }) => {
    const [cloud] = await startMachines(sandbox, server.url, ["cloud"]);
    const others = [await laptop.connect("ann"), await box.connect("bob"), await cloud.connect("carol")];
    await Promise.all([seen(alice, "bob@box"), seen(alice, "carol@cloud"), seen(others[1], "carol@cloud")]);
    const sent = await alice.send("*", { text: "STOP", priority: "urgent" });
    expect(sent.recipients.map(({ delivered }) => delivered)).toEqual([true, true, true, true]);
    await busy.awaitQueued(1);
    const expected = { ann: "read", "bob@box": "read", "carol@cloud": "read", "busy@box": "delivered" };
    await eventually(async () => expect(states(await alice.status(sent.id))).toEqual(expected));

    expect(states(await alice.cancel(sent.id))).toEqual({ ...expected, "busy@box": "withdrawn" });
    expect(busy.read()).toEqual([]);
    for (const other of others) expect(await other.takeTexts()).toEqual(["STOP"]);
  });

  test("answers from each machine", async ({ box, alice }) => {
    for (const name of ["bob", "carol"]) answerAsks(await box.connect(name), () => ({ text: name }));
    await Promise.all([seen(alice, "bob@box"), seen(alice, "carol@box")]);
    const replies = await alice.askAll({ text: "Who?" });
    expect(replies.map(({ name, reply }) => [name, reply.content.text]).sort()).toEqual([
      ["bob@box", "bob"],
      ["carol@box", "carol"],
    ]);
  });
});

describe.concurrent("on another machine", () => {
  test("a pool takes jobs, also from a command", async ({ laptop, box, alice }) => {
    start(box, ["listen", "--as", "builders", "--pool", "--exec", "tr a-z A-Z"]);
    await output(box, ["wait", "builders"]);
    for (const text of ["one", "two"]) {
      expect((await alice.ask("builders@box", { text })).content.text).toBe(text.toUpperCase());
    }
    expect(await output(laptop, ["ask", "Builders@box", "three"])).toBe("THREE");
    expect((await rejection(alice.ask("nobody@box", { text: "four" }))).code).toBe("NOT_FOUND");
  });

  const question = (box) =>
    eventually(async () => {
      const [ask] = await json(box, ["inbox", "--as", "human", "--peek"]);
      expect(ask).toMatchObject({ from: { name: "alice@laptop" } });
      return ask;
    });

  async function answer(box, text) {
    await question(box);
    const [{ id }] = await inbox(box, "human");
    await output(box, ["reply", id, text, "--as", "human"]);
  }

  test("the human answers, also across a broker crash and late", async ({ laptop, box, alice }) => {
    const asking = alice.ask("human@box", { text: "Drop it?" });
    await eventually(async () =>
      expect(await alice.status((await question(box)).id)).toMatchObject({ expectsReply: true }),
    );
    await laptop.replaceBroker("SIGTERM");
    await answer(box, "No");
    expect((await asking).content.text).toBe("No");

    expect((await rejection(alice.ask("human@box", { text: "And now?", timeoutMs: 2000 }))).code).toBe("TIMEOUT");
    await answer(box, "Yes");
    expect(texts(await alice.awaitMessages(1))).toEqual(["Yes"]);
  });

  test("the human does not see an ask that was cancelled", async ({ box, alice }) => {
    const abort = new AbortController();
    const asking = rejection(alice.ask("human@box", { text: "Drop it?", signal: abort.signal }));
    const ask = await question(box);
    abort.abort();
    await asking;
    await expectStatus(alice, ask, "withdrawn");
    expect(await inbox(box, "human")).toEqual([]);
  });
});
