import { getEventListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { connect as connectScript, IntercomClient } from "intercom-native";
import { describe, expect, vi } from "vitest";
import { expectNotice, notBefore, rejection } from "./support/assertions.mjs";
import { answerAsks } from "./support/cli.mjs";
import { CLIENTS, connectOld, DELIVERED, OLD, OURS, sendAsk } from "./support/clients.mjs";
import { names, numbered } from "./support/records.mjs";
import { startSession } from "./support/remote.mjs";
import { test } from "./support/sandbox.mjs";

const ASK = { text: "and you?", expectsReply: true };
const UNANSWERED_MS = 300;
const IMPATIENT = { config: { unansweredAskSeconds: UNANSWERED_MS / 1000 } };

async function setStatuses(client, ...statuses) {
  for (const status of statuses) await client.updatePresenceAcked({ status });
}

describe.concurrent.for(CLIENTS)("with $name", ({ test, refused }) => {
  const deadlock = refused("DEADLOCK", /deadlock/i);

  describe("an ask ends", () => {
    test.for([
      ["its recipient leaves", (_, bob) => bob.disconnect()],
      ["its recipient moves to another group", (_, bob) => bob.updatePresenceAcked({ group: "red" })],
      ["its asker moves to another group", (alice) => alice.updatePresenceAcked({ group: "red" })],
    ])("when %s", async ([, part], { alice, bob }) => {
      const ask = await sendAsk(alice, "bob");
      await part(alice, bob);
      await expectNotice(alice, ask, "RECIPIENT_LEFT", "bob");
    });

    test("for every asker when its recipient is killed", async ({ sandbox, alice, bob }) => {
      const worker = await startSession(sandbox, "worker");
      const asks = [await sendAsk(alice, "worker"), await sendAsk(bob, "worker")];
      await worker.kill();
      await expectNotice(alice, asks[0], "RECIPIENT_LEFT", "worker");
      await expectNotice(bob, asks[1], "RECIPIENT_LEFT", "worker");
    });

    test("only once: an answered ask and a plain message get no notice", async ({ alice, bob }) => {
      const ask = await sendAsk(alice, "bob");
      await alice.send("bob", { text: "plain" });
      await bob.send("alice", { text: "answer", replyTo: ask.id });
      await bob.disconnect();
      expect(await alice.takeTexts()).toEqual(["answer"]);
    });
  });

  describe("a cycle", () => {
    test.for([2, 3, 9])("of %i is refused at its last ask, by name; plain sends pass", async (size, { connect }) => {
      const ring = numbered(size, "member-");
      const members = await Promise.all([...ring, "outsider"].map((name) => connect(name)));
      const [outsider, last] = [members.pop(), members.pop()];
      for (const [index, member] of members.entries()) await sendAsk(member, ring[index + 1]);
      await sendAsk(outsider, ring[1]);

      const result = await last.send(ring[0], ASK);
      expect(result).toEqual(deadlock);
      expect([...new Set(result.reason.match(/member-\d|outsider/g))].sort()).toEqual(ring);
      expect(await last.send(ring[0], { text: "plain" })).toEqual(DELIVERED);
      expect(await members[0].takeTexts()).toEqual(["plain"]);
    });

    test("made in one tick costs exactly one ask", async ({ alice, bob }) => {
      const results = await Promise.all([alice.send("bob", ASK), bob.send("alice", ASK)]);
      expect(results).toEqual(expect.arrayContaining([DELIVERED, deadlock]));
    });

    test.for([
      ["an answer", {}],
      ["a replyError", { replyError: "no" }],
    ])("is opened by %s", async ([, fields], { alice, bob }) => {
      const ask = await sendAsk(alice, "bob");
      expect(await bob.send("alice", ASK)).toEqual(deadlock);
      await bob.send("alice", { text: "answer", replyTo: ask.id, ...fields });
      await sendAsk(bob, "alice");
    });

    test("is opened by a member that leaves", async ({ alice, bob, connect }) => {
      const carol = await connect("carol");
      await sendAsk(alice, "bob");
      await sendAsk(bob, "carol");
      await bob.disconnect();
      await sendAsk(carol, "alice");
    });

    test("has no refused ask in it", async ({ alice, bob }) => {
      await sendAsk(alice, "bob");
      expect(await bob.send("alice", ASK)).toEqual(deadlock);
      await sendAsk(alice, "bob", "again");
    });

    test.for([
      ["tool:intercom", { status: "idle" }, "forgotten"],
      ["tool:intercom", { status: "thinking" }, "forgotten"],
      ["tool:intercom", { status: "tool:bash" }, "open"],
      ["thinking", { status: "idle" }, "open"],
      ["tool:bash", { status: "tool:intercom" }, "blocking"],
      ["tool:bash", { status: "tool:contact_supervisor" }, "blocking"],
      ["tool:intercom", { status: "tool:intercom" }, "blocking"],
      ["tool:intercom", { model: "another" }, "blocking"],
    ])("an ask made in %s, and followed by %j, is %s", async ([status, updates, state], { connect, bob }) => {
      const asker = await connect("asker", { status });
      const ask = await sendAsk(asker, "bob");
      await asker.updatePresenceAcked(updates);
      expect(await bob.send("asker", ASK)).toEqual(state === "blocking" ? deadlock : DELIVERED);

      await asker.takeEvents();
      await bob.disconnect();
      if (state === "forgotten") expect(await asker.takeMessages()).toEqual([]);
      else await expectNotice(asker, ask, "RECIPIENT_LEFT", "bob");
    });
  });

  describe("unansweredAskSeconds", () => {
    const impatient = test.extend(IMPATIENT);

    impatient.for([
      ["idle", ["thinking", "idle"]],
      ["tool:bash", ["idle · reviewing"]],
    ])("ends an ask to one that is %s and then %j", async ([status, later], { alice, connect }) => {
      const worker = await connect("worker", { status });
      const ask = await sendAsk(alice, "worker");
      await notBefore(UNANSWERED_MS, async () => {
        await setStatuses(worker, ...later);
        await expectNotice(alice, ask, "UNANSWERED", "worker");
      });

      await sendAsk(worker, "alice", "no ring");
      expect(await worker.send("alice", { text: "late", replyTo: ask.id })).toEqual(DELIVERED);
      expect(await alice.takeTexts()).toEqual(["no ring", "late"]);
    });

    async function expectPatience(alice, connect, statuses) {
      const worker = await connect("worker", { status: "idle" });
      await sendAsk(alice, "worker");
      await Promise.all(statuses.map((status) => worker.updatePresenceAcked({ status })));
      await sleep(4 * UNANSWERED_MS);
      expect(await alice.takeMessages()).toEqual([]);
      expect(await worker.send("alice", ASK)).toEqual(deadlock);
    }

    impatient.for([
      ["has taken no turn", ["idle"]],
      ["is still in its turn", ["thinking"]],
      ["has begun another turn", ["thinking", "idle", "thinking"]],
    ])("spares an ask whose recipient %s", ([, statuses], { alice, connect }) =>
      expectPatience(alice, connect, statuses),
    );

    test("is off by default", ({ alice, connect }) => expectPatience(alice, connect, ["thinking", "idle"]));
  });
});

describe.concurrent("client.ask", () => {
  /** Has alice ask bob, and resolves once he has the question. */
  async function pose(alice, bob, options) {
    const answer = alice.ask("bob", { text: "well?", ...options });
    answer.catch(() => {});
    const [{ from, body }] = await bob.awaitMessages(1);
    return { answer, question: body, reply: (fields) => bob.reply(from, body, fields) };
  }

  test("resolves with the reply, which is not also an event", async ({ alice, bob }) => {
    const attachments = [{ type: "snippet", name: "a.rs", content: "fn a() {}" }];
    const { signal } = new AbortController();
    const { answer, question, reply } = await pose(alice, bob, { attachments, signal });
    expect(question).toMatchObject({ expectsReply: true, content: { text: "well?", attachments } });

    const content = { text: "yes", attachments };
    const { id } = await reply(content);
    expect(await answer).toStrictEqual({ id, timestamp: expect.any(Number), replyTo: question.id, content });
    expect(await alice.takeMessages()).toEqual([]);
    expect(getEventListeners(signal, "abort")).toEqual([]);
  });

  test.for([3, 500])(
    "%i in one tick, answered in reverse, each get their own answer",
    async (count, { alice, bob }) => {
      const answers = Promise.all(numbered(count).map((text) => alice.ask("bob", { text })));
      for (const { from, body } of (await bob.awaitMessages(count)).reverse()) {
        bob.reply(from, body, { text: `re ${body.content.text}` });
      }
      expect((await answers).map(({ content }) => content.text)).toEqual(numbered(count, "re "));
      await bob.listSessions();
    },
  );

  test("an old client can answer", async ({ sandbox, alice }) => {
    const old = await connectOld(sandbox, "old");
    answerAsks(old, () => ({ text: "yes" }));
    expect((await alice.ask("old", { text: "well?" })).content.text).toBe("yes");
  });

  test("only the asked session can answer, and only once", async ({ alice, bob, connect }) => {
    const { answer, question, reply } = await pose(alice, bob);
    await (await connect("carol")).send("alice", { text: "bystander", replyTo: question.id });
    await Promise.all([reply({ text: "first" }), reply({ text: "second" })]);
    expect((await answer).content.text).toBe("first");
    expect(await alice.takeTexts()).toEqual(["bystander", "second"]);
  });

  test("a replyError rejects, with the reply", async ({ alice, bob }) => {
    const { answer, question, reply } = await pose(alice, bob);
    await reply({ text: "details", replyError: "out of time" });
    expect(await rejection(answer)).toMatchObject({
      code: "REPLY_ERROR",
      message: "out of time",
      reply: { replyTo: question.id, content: { text: "details" } },
    });
  });

  test.extend(IMPATIENT).for([
    ["RECIPIENT_LEFT", (bob) => bob.disconnect()],
    ["UNANSWERED", (bob) => setStatuses(bob, "thinking", "idle")],
  ])("the broker's notice rejects with %s", async ([code, act], { alice, bob }) => {
    const { answer, question } = await pose(alice, bob);
    await act(bob);
    const error = await rejection(answer);
    expect(error).toMatchObject({ code, reply: { replyTo: question.id, replyError: error.message } });
    expect(error.message).toContain("bob");
    expect(await alice.takeMessages()).toEqual([]);
  });

  test("outlasts its asker's changes of status", async ({ alice, bob }) => {
    await setStatuses(alice, "tool:script");
    const { answer } = await pose(alice, bob);
    await setStatuses(alice, "idle");
    await bob.disconnect();
    expect((await rejection(answer)).code).toBe("RECIPIENT_LEFT");
  });

  test.for([
    ["nobody", "hi", "NOT_FOUND"],
    ["alice", "hi", "SELF"],
    ["alice", 1, "INVALID_ARGUMENT"],
  ])("ask(%j, %j) rejects with %s", async ([to, text, code], { alice }) => {
    const { reason } = await alice.send(to, { text });
    expect(await rejection(alice.ask(to, { text }))).toMatchObject({ code, message: reason });
  });

  test.for([
    ["TIMEOUT", () => ({ timeoutMs: 1000 })],
    ["ABORTED", () => ({ signal: AbortSignal.timeout(1000) })],
  ])("after %s it is in no cycle, and a late reply is a message", async ([code, options], { alice, bob }) => {
    const reply = await notBefore(1000, async () => {
      const { answer, reply } = await pose(alice, bob, { blocking: true, ...options() });
      expect((await rejection(answer)).code).toBe(code);
      return reply;
    });
    await alice.listSessions();
    await sendAsk(bob, "alice", "no ring");
    await reply({ text: "late" });
    expect(await alice.takeTexts()).toEqual(["no ring", "late"]);
  });

  test("a signal that is already aborted sends nothing", async ({ alice, bob }) => {
    expect((await rejection(alice.ask("bob", { text: "hi", signal: AbortSignal.abort() }))).code).toBe("ABORTED");
    await alice.listSessions();
    expect(await bob.takeMessages()).toEqual([]);
  });

  test("disconnect rejects it", async ({ alice, bob }) => {
    const { answer } = await pose(alice, bob);
    await alice.disconnect();
    expect(await rejection(answer)).toMatchObject({ message: "Client disconnected", code: expect.any(String) });
    expect((await rejection(alice.ask("bob", { text: "hi" }))).code).toBe("NOT_CONNECTED");
  });

  test("is no part of a cycle, whether it comes first or last", async ({ alice, bob }) => {
    const first = await pose(alice, bob);
    await sendAsk(bob, "alice");
    const last = await pose(alice, bob);
    await Promise.all([first.reply({ text: "first" }), last.reply({ text: "last" })]);
    expect([(await first.answer).content.text, (await last.answer).content.text]).toEqual(["first", "last"]);
  });

  test("with blocking: true it is", async ({ alice, bob }) => {
    await pose(alice, bob, { blocking: true });
    expect(await rejection(bob.ask("alice", { text: "and you?", blocking: true }))).toMatchObject({
      code: "DEADLOCK",
      message: expect.stringMatching(/^(?=.*deadlock)(?=.*alice)(?=.*bob)/is),
    });
  });
});

test("a supervisor ask outlasts a change of group, but not the supervisor", async ({ connect }) => {
  const boss = await connect("boss", { ownerToken: "owner-token" });
  const child = await connect("child", { supervisor: await boss.authorizeSupervisorChild("child") });
  const ask = await child.sendToSupervisor(boss.sessionId, ASK);
  await child.updatePresenceAcked({ group: "workers" });
  expect(await child.takeMessages()).toEqual([]);
  await boss.disconnect();
  await expectNotice(child, ask, "RECIPIENT_LEFT", "boss");
});

describe("connect()", () => {
  async function script(sandbox, options) {
    const client = await connectScript({ name: "script", ...options });
    sandbox.defer(() => client.disconnect());
    return client;
  }

  test("starts a broker and describes this process", async ({ sandbox }) => {
    const client = await script(sandbox);
    expect(client).toBeInstanceOf(IntercomClient);
    expect(await client.listSessions()).toMatchObject([
      { id: client.sessionId, name: "script", group: "default", cwd: process.cwd(), pid: process.pid },
    ]);
  });

  test.for([
    [undefined, "red"],
    ["blue", "blue"],
  ])("with the group %s joins %s when the environment says red", async ([group, joined], { sandbox }) => {
    vi.stubEnv("ATOMIC_INTERCOM_GROUP", "red");
    expect(await (await script(sandbox, { group })).listSessions()).toMatchObject([{ group: joined }]);
  });

  test("agentDir overrides the environment, also after a crash", async ({ sandbox, alice }) => {
    const other = sandbox.another();
    const client = await script(other, { agentDir: other.agentDir });
    await other.replaceBroker();
    expect(names(await client.listSessions())).toEqual(["script"]);
    expect(names(await alice.listSessions())).toEqual(["alice"]);
    expect(process.env).toMatchObject(sandbox.env);
  });
});

describe.concurrent("a refusal's help", () => {
  test.for([
    ["wroker", 'Session not found. Did you mean "worker"?'],
    ["Workr", 'Session not found. Did you mean "worker"?'],
    ["zebra", "Session not found"],
    ["alicee", "Session not found"],
    ["reviewr", "Session not found"],
  ])("for %j is %j", async ([to, reason], { alice, connect }) => {
    await Promise.all([connect("worker"), connect("planner"), connect("reviewer", { group: "red" })]);
    expect(await alice.send(to, { text: "hi" })).toEqual(OURS.refused("NOT_FOUND", reason));
  });

  test("lists ids that work, for a shared name and a shared prefix", async ({ alice, connect }) => {
    // Of 17 ids, two start with the same hexadecimal digit.
    const twins = await Promise.all(numbered(17).map(() => connect("twin")));
    const ids = twins.map(({ sessionId }) => sessionId);
    const sharing = (prefix) => ids.filter((id) => id.startsWith(prefix));
    const [digit] = ids.find((id) => sharing(id[0]).length > 1);

    for (const [to, meant] of Object.entries({ twin: ids, [digit]: sharing(digit) })) {
      const { code, reason } = await alice.send(to, { text: "to whom?" });
      expect(code).toBe("AMBIGUOUS");
      const printed = reason.match(/[0-9a-f]{8}[0-9a-f-]*/g).filter((id) => !alice.sessionId.startsWith(id));
      for (const id of printed) expect(await alice.send(id, { text: to })).toEqual(DELIVERED);
      for (const twin of twins) expect(await twin.takeTexts()).toEqual(meant.includes(twin.sessionId) ? [to] : []);
    }
  });

  OLD.test.for([
    ["twinn", "Session not found"],
    ["twin", 'Multiple sessions named "twin" are connected. Use the session ID instead.'],
  ])("is kept from an old client that sends to %j", async ([to, reason], { alice, connect }) => {
    await Promise.all([connect("twin"), connect("twin")]);
    expect(await alice.send(to, { text: "hi" })).toEqual(OLD.refused(undefined, reason));
  });
});
