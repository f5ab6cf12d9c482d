import { once } from "node:events";
import { existsSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { spawnBrokerIfNeeded } from "intercom-native";
import { describe, expect } from "vitest";
import { eventually, expectNotice, failure, notBefore, rejection } from "./support/assertions.mjs";
import { answerAsks } from "./support/cli.mjs";
import { connectOld, DELIVERED, OURS, sendAll, sendAsk } from "./support/clients.mjs";
import { ownPid } from "./support/other-broker.mjs";
import { MiB, names, numbered, registration, UUID } from "./support/records.mjs";
import { startSession } from "./support/remote.mjs";
import { EXECUTABLE, test } from "./support/sandbox.mjs";
import { dial, dialAs, encode, mockBroker } from "./support/wire.mjs";

const BLOCK_MS = Number(process.env.BLOCK_MS ?? 6000);
/** How long a new broker waits for sessions to come back. */
const GRACE_MS = 3000;
const ownerToken = "owner-token";

const troubles = (client) => client.eventsNamed("error", "disconnected");
const ids = (sessions) => sessions.map(({ id }) => id).sort();

/** Waits until the broker lists exactly these sessions. */
function expectListed(client, ...others) {
  const expected = [client, ...others].map(({ sessionId }) => sessionId).sort();
  return eventually(async () => expect(ids(await client.listSessions())).toEqual(expected));
}

/** Has `script` start the sandbox's broker. It finds the executable in `$0`. */
function spawnWith(sandbox, script) {
  sandbox.enter();
  return spawnBrokerIfNeeded("sh", ["-c", script, EXECUTABLE]);
}

async function expectLost(client) {
  await eventually(() => expect(client.eventsNamed("disconnected")).toEqual([["disconnected", expect.any(Error)]]));
  expect([client.isConnected(), client.sessionId]).toEqual([false, null]);
}

describe.concurrent("a session whose event loop blocks", { timeout: 60_000 + BLOCK_MS }, () => {
  test.for([
    ["little", 0, false],
    ["12 MiB", MiB, false],
    ["little and a crash", 0, true],
    ["12 MiB and a crash", MiB, true],
  ])("with %s waiting stays listed and then gets everything", async ([, size, crashes], { sandbox, alice }) => {
    const worker = await startSession(sandbox, "worker");
    const release = await worker.block();
    const [early, late] = [numbered(12, "early "), numbered(12, "late ")];
    const padded = early.map((text) => text.padEnd(size));
    expect(await sendAll(alice, "worker", padded)).toEqual(early.map(() => DELIVERED));

    if (crashes) await sandbox.replaceBroker();
    await sleep(BLOCK_MS);
    await expectListed(alice, worker);
    expect(await sendAll(alice, "worker", late)).toEqual(late.map(() => DELIVERED));

    release();
    expect(await alice.send("worker", { text: "last", confirm: true })).toEqual(DELIVERED);
    const received = { alice: [...early, ...late, "last"] };
    expect(await worker.order("report")).toEqual({ sessionId: worker.sessionId, received, troubles: [] });
  });

  test("on an old client does too", async ({ sandbox, alice }) => {
    const wire = await dialAs(sandbox, "old");
    const results = await sendAll(alice, "old", Array(12).fill("x".repeat(MiB)));
    await sleep(BLOCK_MS);
    expect(names(await alice.listSessions())).toEqual(["alice", "old"]);
    for (const { id } of results) expect((await wire.next()).message.id).toBe(id);
  });
});

describe.concurrent("a broker in trouble", () => {
  test("SIGSTOP fails calls in bounded time, and after SIGCONT list and send agree", async ({ broker, alice, bob }) => {
    const retry = () => alice.send("bob", { text: "once", messageId: "m1" });
    broker.kill("SIGSTOP");
    const calls = [alice.listSessions(), retry(), alice.ask("bob", { text: "well?", timeoutMs: 1000 })];
    expect(await Promise.all(calls.map(rejection))).toMatchObject(Array(3).fill({ code: "TIMEOUT" }));

    broker.kill("SIGCONT");
    await expectListed(alice, bob);
    expect(await retry()).toEqual(DELIVERED);
    expect(troubles(alice)).toEqual([]);
    expect(await bob.takeTexts()).toEqual(["once"]);
  });

  test("a pid file that names an unrelated process stops no start, and signals nobody", async ({ sandbox }) => {
    const bystander = sandbox.start("cat", []);
    sandbox.write("broker.pid", `${bystander.pid}\n`);
    sandbox.enter();
    await spawnBrokerIfNeeded();
    await expectListed(await sandbox.connect("alice"));
    expect(await sandbox.brokerPid()).not.toBe(bystander.pid);
    bystander.stdin.end("alive");
    expect(await bystander.exited).toMatchObject({ code: 0, signal: null, stdout: "alive" });
  });

  test("a broker that will not start again gives disconnected, and ends every call", async ({ sandbox }) => {
    await spawnWith(sandbox, 'mkdir "$HOME/started" && exec "$0" broker');
    const [alice, bob] = [await sandbox.connect("alice"), await sandbox.connect("bob")];
    const ask = rejection(alice.ask("bob", { text: "well?" }));
    await bob.awaitMessages(1);
    process.kill(await sandbox.brokerPid(), "SIGKILL");
    await Promise.all([ask, rejection(alice.send("nobody", { text: "hi" })), expectLost(alice), expectLost(bob)]);
    expect(await failure(alice.listSessions())).toBe("Not connected");

    await sandbox.startBroker();
    sandbox.enter();
    await alice.connect(registration("alice"));
    await expectListed(alice);
  });

  test("a deleted directory gives disconnected, and is not made again", async ({ sandbox, broker, alice }) => {
    rmSync(sandbox.intercomDir, { recursive: true });
    broker.kill("SIGKILL");
    await expectLost(alice);
    expect(existsSync(sandbox.intercomDir)).toBe(false);
  });

  async function takeOver(sandbox) {
    const pid = await sandbox.brokerPid();
    const answer = encode({ type: "registered", sessionId: "new" });
    const successor = createServer((socket) => socket.on("error", () => {}).once("data", () => socket.write(answer)));
    sandbox.defer(() => successor.close());
    rmSync(sandbox.socketPath);
    await once(successor.listen(sandbox.socketPath), "listening");
    process.kill(pid, "SIGKILL");
    return pid;
  }

  test("a session resumes on our broker when another has taken the host's socket", async ({ sandbox, alice }) => {
    const pid = await takeOver(sandbox);
    await eventually(() => expect(ownPid(sandbox)).not.toBe(pid));
    await expectListed(alice);
    expect(troubles(alice)).toEqual([]);
  });

  test("with a custom command, a takeover by a broker that is not ours gives disconnected", async ({ sandbox }) => {
    await spawnWith(sandbox, 'exec "$0" broker');
    const alice = await sandbox.connect("alice");
    await takeOver(sandbox);
    await expectLost(alice);
  });
});

describe.concurrent("after a broker ends", () => {
  test.for(["SIGKILL", "SIGTERM"])("by %s, sessions come back as they were", async (signal, { sandbox, connect }) => {
    const [alice, bob] = [await connect("alice", { custom: [1] }), await connect("bob", { group: "red" })];
    await alice.updatePresenceAcked({ name: "alicia", status: "thinking", model: "another", group: "red" });
    const before = (await bob.listSessions()).map((session) => ({ ...session, lastActivity: expect.any(Number) }));

    for (const round of ["first", "second"]) {
      await sandbox.replaceBroker(signal);
      expect([alice.isConnected(), alice.sessionId]).toEqual([true, before[0].id]);
      await expectListed(alice, bob);
      expect(await bob.listSessions()).toEqual(expect.arrayContaining(before));
      expect(await bob.send("alicia", { text: round })).toEqual(DELIVERED);
      expect([troubles(alice), troubles(bob)]).toEqual([[], []]);
      expect(await alice.takeTexts()).toEqual([round]);
    }
  });

  test("it starts by the last command given before connect", async ({ sandbox }) => {
    const version = (name) => spawnWith(sandbox, `echo ${name} >> "$HOME/starts"; exec "$0" broker`);
    await version("old");
    await version("new");
    const alice = await sandbox.connect("alice");
    await sandbox.replaceBroker("SIGTERM");
    await expectListed(alice);
    expect(readFileSync(join(sandbox.home, "starts"), "utf8")).toBe("old\nnew\n");
  });

  test.for(["SIGSTOP", "SIGKILL"])("calls made on its %s wait, in order", async (signal, { broker, connect, bob }) => {
    const boss = await connect("boss", { ownerToken });
    answerAsks(bob, () => ({ text: "yes" }));
    broker.kill(signal);
    const calls = Promise.all([
      sendAll(boss, "bob", numbered(50)),
      boss.ask("bob", { text: "well?" }),
      boss.updatePresenceAcked({ status: "busy" }),
      boss.listSessions(),
      boss.authorizeSupervisorChild("child"),
    ]);
    await sleep(50);
    broker.kill("SIGKILL");

    expect(await calls).toMatchObject([
      Array(50).fill(DELIVERED),
      { content: { text: "yes" } },
      "default",
      expect.arrayContaining([expect.objectContaining({ id: boss.sessionId, status: "busy" })]),
      { childName: "child", supervisorSessionId: boss.sessionId },
    ]);
    expect(await bob.takeTexts()).toEqual([...numbered(50), "well?"]);
  });

  test.for([0, 1500])("what a dead broker had is sent once more, %i ms on", async (absence, { sandbox, alice }) => {
    const worker = await startSession(sandbox, "worker");
    worker.signal("SIGSTOP");
    // More than a socket holds, so that some reach the worker from the old broker and some cannot.
    const labels = numbered(40);
    const padded = labels.map((text) => text.padEnd(MiB / 16));
    expect(await sendAll(alice, "worker", padded)).toEqual(labels.map(() => DELIVERED));
    await sandbox.replaceBroker();
    await sleep(absence);
    worker.signal("SIGCONT");
    expect(await alice.send("worker", { text: "last", confirm: true })).toEqual(DELIVERED);
    expect((await worker.order("report")).received).toEqual({ alice: [...labels, "last"] });
  });

  test("an open ask still blocks, and is still answered", async ({ sandbox, alice, bob }) => {
    const answer = alice.ask("bob", { text: "well?", blocking: true });
    const [{ from, body }] = await bob.awaitMessages(1);
    await sandbox.replaceBroker();
    await sleep(GRACE_MS + 500);
    const closing = await bob.send("alice", { text: "and you?", expectsReply: true });
    expect(closing).toEqual(OURS.refused("DEADLOCK", /deadlock/i));

    const reply = bob.reply(from, body, { text: "yes" });
    await sandbox.replaceBroker();
    expect([(await answer).content.text, await reply]).toEqual(["yes", DELIVERED]);
    expect([await alice.takeTexts(), await bob.takeTexts()]).toEqual([[], []]);
  });

  test("an answered ask stays answered", async ({ sandbox, alice, bob }) => {
    const ask = await sendAsk(alice, "bob");
    await bob.send("alice", { text: "yes", replyTo: ask.id, confirm: true });
    await sandbox.replaceBroker();
    await expectListed(alice, bob);
    await sendAsk(bob, "alice", "no ring");
    await bob.disconnect();
    expect(await alice.takeTexts()).toEqual(["yes", "no ring"]);
  });

  test.for(["during", "after"])("an ask ends if its recipient dies %s the crash", async (when, { sandbox, alice }) => {
    const worker = await startSession(sandbox, "worker");
    const ask = await sendAsk(alice, "worker");
    if (when === "during") worker.signal("SIGSTOP");
    await sandbox.replaceBroker();
    if (when === "after") await expectListed(alice, worker);
    await worker.kill();
    await expectNotice(alice, ask, "RECIPIENT_LEFT", "worker");
  });

  test("a name that does not come back is refused after a wait", async ({ sandbox, alice }) => {
    const result = await notBefore(GRACE_MS, async () => {
      await sandbox.replaceBroker();
      return alice.send("nobody", { text: "hi" });
    });
    expect(result).toEqual(OURS.refused("NOT_FOUND", "Session not found"));
  });

  test("supervisor bindings, open reply permits and unused capabilities hold", async ({ sandbox, connect }) => {
    const boss = await connect("boss", { ownerToken });
    const [supervisor, unused] = await Promise.all(["child", "*"].map((name) => boss.authorizeSupervisorChild(name)));
    const child = await connect("child", { group: "workers", supervisor });
    const ask = await child.sendToSupervisor(boss.sessionId, { text: "before", expectsReply: true, confirm: true });

    await sandbox.replaceBroker();
    expect(await boss.send(child.sessionId, { text: "answer", replyTo: ask.id })).toEqual(DELIVERED);
    expect(await child.sendToSupervisor(child.supervisorSessionId, { text: "after" })).toEqual(DELIVERED);
    expect(await child.takeTexts()).toEqual(["answer"]);
    expect(await boss.takeMessages()).toMatchObject(
      ["before", "after"].map((text) => ({ body: { content: { text } }, channel: "supervisor" })),
    );
    expect((await connect("second", { supervisor: unused })).supervisorSessionId).toBe(boss.sessionId);
  });

  test("disconnect during the gap emits nothing and leaves no ghost", async ({ broker, alice, bob }) => {
    broker.kill("SIGKILL");
    await broker.exited;
    await bob.disconnect();
    await expectListed(alice);
    expect([bob.sessionId, troubles(bob)]).toEqual([null, []]);
  });

  test("an old client is cut off, and meets ours on the new broker", async ({ sandbox, alice }) => {
    const old = await connectOld(sandbox, "old");
    await alice.send("old", { text: "before" });
    expect(await old.takeTexts()).toEqual(["before"]);
    await sandbox.replaceBroker();
    await old.closed;

    await expectListed(alice);
    const returned = await connectOld(sandbox, "old");
    expect(await returned.send(alice.sessionId, { text: "by the same id" })).toEqual(DELIVERED);
    expect(await alice.send("old", { text: "after" })).toEqual(DELIVERED);
    expect([await alice.takeTexts(), await returned.takeTexts()]).toEqual([["by the same id"], ["after"]]);
  });
});

describe.concurrent("confirm: true", () => {
  /** Sends to a blocked session, and checks that the send waits. */
  async function sendToBlocked(sandbox, alice) {
    const worker = await startSession(sandbox, "worker");
    const release = await worker.block();
    const result = alice.send("worker", { text: "hi", confirm: true });
    expect(await Promise.race([result, sleep(500, "waiting")])).toBe("waiting");
    return { worker, release, result };
  }

  test.for([0, 2])("waits for the listener, through %i crashes", async (crashes, { sandbox, alice }) => {
    const { worker, release, result } = await sendToBlocked(sandbox, alice);
    for (let count = 0; count < crashes; count++) await sandbox.replaceBroker();
    release();
    expect(await result).toStrictEqual(DELIVERED);
    expect((await worker.order("report")).received).toEqual({ alice: ["hi"] });
  });

  test.for([0, 1])(
    "a retry after %i crashes is confirmed, and not repeated",
    async (crashes, { sandbox, alice, bob }) => {
      const send = () => alice.send("bob", { text: "once", messageId: "m1", confirm: true });
      await send();
      if (crashes) await sandbox.replaceBroker();
      const retry = await send();
      expect(await bob.takeTexts()).toEqual(["once"]);
      expect(retry).toEqual(DELIVERED);
    },
  );

  test("a retry made before the crash is noticed is not repeated", async ({ broker, alice, bob }) => {
    const send = () => alice.send("bob", { text: "once", messageId: "m1", confirm: true });
    await send();
    broker.kill("SIGSTOP");
    const retry = send();
    broker.kill("SIGKILL");
    expect(await retry).toEqual(DELIVERED);
    expect(await bob.takeTexts()).toEqual(["once"]);
  });

  test("is UNCONFIRMED if the recipient dies first", async ({ sandbox, alice }) => {
    const { worker, result } = await sendToBlocked(sandbox, alice);
    await worker.kill();
    expect(await result).toEqual(OURS.refused("UNCONFIRMED", /\w/));
  });

  test("says that an old recipient gives no receipt", async ({ sandbox, alice }) => {
    const old = await connectOld(sandbox, "old");
    expect(await alice.send("old", { text: "hi", confirm: true })).toEqual({ ...DELIVERED, confirmed: false });
    expect(await old.takeTexts()).toEqual(["hi"]);
  });

  test("says that an old broker gives no receipt", async ({ sandbox }) => {
    const { client, wire } = await (await mockBroker(sandbox)).establish();
    const result = client.send("bob", { text: "hi", confirm: true });
    const { message, attemptId } = await wire.next();
    wire.write({ type: "delivered", messageId: message.id, attemptId });
    expect(await result).toEqual({ ...DELIVERED, confirmed: false });
  });
});

test("an id follows from a key, and the first of two live sessions keeps it", async ({ sandbox, alice }) => {
  async function register(name, key) {
    const wire = await dial(sandbox);
    wire.write({ type: "register", session: registration(name), native: { key } });
    return { wire, answer: await wire.next() };
  }
  const key = "a secret that only its session knows";
  const [first, second] = [await register("first", key), await register("second", key)];
  const { sessionId } = first.answer;
  expect(sessionId).toMatch(UUID);
  expect(second.answer).toMatchObject({ type: "registration_failed", code: "ID_IN_USE" });
  expect(await second.wire.next()).toBeNull();
  const listed = await alice.listSessions();
  expect(listed).toMatchObject([{ name: "alice" }, { name: "first", id: sessionId }]);
  expect(JSON.stringify(listed)).not.toContain(key);

  first.wire.socket.destroy();
  await expectListed(alice);
  expect((await register("third", key)).answer).toMatchObject({ type: "registered", sessionId });
});
