import { describe, expect } from "vitest";
import { eventually, refusal } from "./support/assertions.mjs";
import { answerAsks, inbox, intercom, jsonLines, listen, output, start } from "./support/cli.mjs";
import { connectOld } from "./support/clients.mjs";
import { MiB, names, texts } from "./support/records.mjs";
import { test } from "./support/sandbox.mjs";
import { connectBusy, expectStatus } from "./support/states.mjs";

const states = ({ recipients }) => Object.fromEntries(recipients.map(({ to, state }) => [to.name, state]));
const expectStates = (client, { id }, expected) =>
  eventually(async () => expect(states(await client.status(id))).toEqual(expected));

describe.concurrent("a send to *", () => {
  test("reaches every other session of the group, and no other", async ({ sandbox, connect, alice, bob }) => {
    const old = await connectOld(sandbox, "old");
    const stranger = await connect("stranger", { group: "other" });
    const sent = await alice.send("*", { text: "STOP", priority: "urgent" });
    expect(sent).toMatchObject({ delivered: true, recipients: [{ delivered: true }, { delivered: true }] });
    expect(names(sent.recipients)).toEqual(["bob", "old"]);

    const message = { from: { name: "alice" }, body: { id: sent.id, priority: "urgent", content: { text: "STOP" } } };
    expect(await bob.awaitMessages(1)).toMatchObject([message]);
    expect(await old.awaitMessages(1)).toMatchObject([message]);
    expect([await alice.takeTexts(), await stranger.takeTexts()]).toEqual([[], []]);
    await expectStates(alice, sent, { bob: "read", old: "delivered" });
  });

  test("goes to a session with that very name alone", async ({ connect, alice, bob }) => {
    const star = await connect("*");
    expect(await alice.send("*", { text: "hi" })).toEqual({ id: expect.any(String), delivered: true });
    expect([await star.takeTexts(), await bob.takeTexts()]).toEqual([["hi"], []]);
  });

  test("is refused with nobody there, as a reply, and past its size", async ({ connect, alice }) => {
    expect(await alice.send("*", { text: "hi" })).toMatchObject(refusal(/Nobody else/, "NOT_FOUND"));
    const bob = await connect("bob");
    expect(await alice.send("*", { text: "hi", replyTo: "x" })).toMatchObject(
      refusal(/one session/, "INVALID_ARGUMENT"),
    );
    expect(await alice.send("*", { text: "x".repeat(MiB) })).toMatchObject(refusal(/1 MiB/, "TOO_LARGE"));
    await expect(alice.ask("*", { text: "well?" })).rejects.toMatchObject({ code: "INVALID_ARGUMENT" });
    expect(await bob.takeTexts()).toEqual([]);
  });

  test("comes once although its sender retries, and in order with other sends", async ({ alice, bob }) => {
    const options = { text: "second", messageId: "all-1" };
    await Promise.all([
      alice.send("bob", { text: "first" }),
      alice.send("*", options),
      alice.send("bob", { text: "third" }),
    ]);
    expect(await alice.send("*", options)).toMatchObject({ delivered: true });
    expect(await bob.takeTexts()).toEqual(["first", "second", "third"]);
  });

  test("is taken back from those that have not read it", async ({ sandbox, alice, bob }) => {
    const busy = await connectBusy(sandbox, "busy");
    const sent = await alice.send("*", { text: "deploy" });
    await Promise.all([busy.awaitQueued(1), bob.awaitMessages(1)]);
    await expectStates(alice, sent, { bob: "read", busy: "delivered" });

    const result = await alice.cancel(sent.id);
    expect([result.cancelled, states(result)]).toEqual([false, { bob: "read", busy: "withdrawn" }]);
    expect(busy.read()).toEqual([]);
  });

  test("outlives its sender, its recipients and the broker", async ({ sandbox, broker, alice, connect }) => {
    const busy = [await connectBusy(sandbox, "one"), await connectBusy(sandbox, "two")];
    const sent = await alice.send("*", { text: "STOP" });
    await alice.disconnect();
    for (const { client } of busy) await client.disconnect();
    broker.kill("SIGKILL");
    await broker.exited;
    await sandbox.startBroker();

    const one = await connect("one");
    expect(await one.awaitMessages(1)).toMatchObject([{ body: { content: { text: "STOP" }, redelivered: true } }]);
    await expectStates(one, sent, { one: "read", two: "held" });
    await sandbox.replaceBroker();
    expect(texts(await (await connect("two")).awaitMessages(1))).toEqual(["STOP"]);
  });

  test("from the command line names each recipient", async ({ sandbox, bob }) => {
    const listener = await listen(sandbox, "cron");
    const printed = await output(sandbox, ["send", "*", "STOP", "--priority", "urgent", "--as", "me"]);
    expect(printed).toBe("Delivered to alice, bob, cron\n");
    const [
      {
        body: { id, priority },
      },
    ] = await bob.awaitMessages(1);
    expect(priority).toBe("urgent");
    await eventually(() => expect(listener.printed.stdout).toContain("STOP"));
    await expectStatus(bob, { id }, "read");
    expect(await output(sandbox, ["status", id])).toMatch(/alice.*read.*bob.*read.*cron.*read/s);
    expect(await inbox(sandbox, "me")).toEqual([]);
  });
});

describe.concurrent("asking everyone", () => {
  test("gives each one's reply, or why there is none", async ({ sandbox, connect, alice, bob }) => {
    answerAsks(bob, () => ({ text: "green" }));
    const leaver = await connect("leaver");
    leaver.on("message", () => leaver.disconnect());
    const busy = await connectBusy(sandbox, "busy");

    const replies = await alice.askAll({ text: "Status?", timeoutMs: 3000 });
    expect(Object.fromEntries(replies.map((it) => [it.name, it]))).toMatchObject({
      bob: { reply: { content: { text: "green" } } },
      leaver: { reply: { replyErrorCode: "RECIPIENT_LEFT" } },
      busy: { code: "TIMEOUT" },
    });
    await busy.awaitQueued(0);
    expect(await alice.takeTexts()).toEqual([]);
  });

  test("ends with the last reply, also across a broker crash", async ({ sandbox, connect, alice, bob }) => {
    const carol = await connect("carol");
    const asking = alice.askAll({ text: "Status?" });
    const [[first], [second]] = [await bob.awaitMessages(1), await carol.awaitMessages(1)];
    await bob.reply(first.from, first.body, { text: "one" });
    await sandbox.replaceBroker();
    await carol.reply(second.from, second.body, { text: "two" });
    expect((await asking).map(({ reply }) => reply.content.text)).toEqual(["one", "two"]);
    expect([await bob.takeTexts(), await carol.takeTexts()]).toEqual([[], []]);
  });

  test("prints each answer as it comes, and at the end who has left", async ({ sandbox, alice, bob }) => {
    answerAsks(alice, () => ({ text: "green" }));
    const asking = start(sandbox, ["ask", "*", "Status?"]);
    await eventually(() => expect(asking.printed.stdout).toMatch(/alice.*green/s));
    await bob.awaitMessages(1);
    await bob.disconnect();
    expect(await asking.exited).toMatchObject({ code: 1, stderr: expect.stringContaining("no answer from bob") });
  });

  test("says who has not answered in time", async ({ sandbox, alice, bob: _ }) => {
    answerAsks(alice);
    const { code, stdout } = await intercom(sandbox, ["ask", "*", "ping", "--timeout", "3s", "--json"]);
    expect(code).toBe(4);
    expect(jsonLines(stdout)).toMatchObject([
      { from: { name: "alice" }, text: "ping" },
      { unanswered: [{ name: "bob", code: "TIMEOUT" }] },
    ]);
  });
});
