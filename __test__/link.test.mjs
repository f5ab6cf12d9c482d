import { once } from "node:events";
import { chmodSync, readFileSync } from "node:fs";
import { createServer } from "node:net";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect } from "vitest";
import { eventually, expectNotice, refusal, rejection } from "./support/assertions.mjs";
import {
  answerAsks,
  expectListed,
  inbox,
  intercom,
  json,
  jsonError,
  listed,
  listen,
  output,
  quote,
  startProgram,
} from "./support/cli.mjs";
import { connectOld, DELIVERED, OLD, OURS, sendAll, sendAsk } from "./support/clients.mjs";
import { writeTree } from "./support/host.mjs";
import { startServer } from "./support/mcp.mjs";
import { freePorts, NATS_PATH, seen, spawnLink, startLink, startMachines, startNats } from "./support/nats.mjs";
import { MiB, names, numbered, texts } from "./support/records.mjs";
import { test as base, EXECUTABLE, projectPath } from "./support/sandbox.mjs";

const MIXED = 'naïve 日本語 עברית 👩‍👩‍👧 e\u0301 \u2028 \0 \r\nPUB x 0\r\n "\\';
const ASK = { text: "and you?", expectsReply: true };

/** `alice` is on the machine `laptop`, and `bob` on `box`. */
const test = base.extend({
  jetstream: true,
  server: async ({ sandbox, jetstream }, use) => use(await startNats(sandbox, { jetstream })),
  machines: async ({ sandbox, server }, use) => use(await startMachines(sandbox, server.url, ["laptop", "box"])),
  laptop: ({ machines }, use) => use(machines[0]),
  box: ({ machines }, use) => use(machines[1]),
  cloud: async ({ sandbox, server }, use) => use((await startMachines(sandbox, server.url, ["cloud"]))[0]),
  alice: async ({ laptop }, use) => use(await laptop.connect("alice")),
  bob: async ({ box, alice }, use) => {
    const bob = await box.connect("bob");
    await Promise.all([seen(alice, "bob@box"), seen(bob, "alice@laptop")]);
    await use(bob);
  },
});
const withoutJetStream = test.extend({ jetstream: false });

const remoteNames = async (client) => names(await client.listSessions()).filter((name) => name?.includes("@"));
const gone = (client, name) => eventually(async () => expect(await remoteNames(client)).not.toContain(name));
const notices = (client) =>
  client.eventsNamed("message").flatMap(([, , body]) => (body.replyErrorCode ? [body.replyErrorCode] : []));

function stopLink({ link }, signal = "SIGINT") {
  link.kill(signal);
  return link.exited;
}

describe.concurrent("three machines", () => {
  test("list each other's sessions as name@machine", async ({ laptop, cloud, alice, bob }) => {
    const carol = await cloud.connect("carol", { cwd: "/srv/日本", model: "big", status: "thinking" });
    expect(await seen(alice, "carol@cloud")).toMatchObject({
      id: expect.stringContaining("@cloud"),
      cwd: "/srv/日本",
      model: "big",
      status: "thinking",
    });
    await Promise.all([seen(bob, "carol@cloud"), seen(carol, "alice@laptop"), seen(carol, "bob@box")]);
    expect((await remoteNames(alice)).sort()).toEqual(["bob@box", "carol@cloud"]);
    expect((await remoteNames(bob)).sort()).toEqual(["alice@laptop", "carol@cloud"]);
    expect(names(await alice.listSessions())).toHaveLength(3);
    await expectListed(laptop, "carol@cloud", { connected: true, status: "thinking", group: "default" });
  });

  test("keep sessions of one name apart", async ({ laptop, cloud, alice, bob }) => {
    const [local, third] = [await laptop.connect("bob"), await cloud.connect("bob")];
    await seen(alice, "bob@cloud");
    for (const to of ["bob", "bob@box", "BOB@Cloud"]) expect(await alice.send(to, { text: to })).toEqual(DELIVERED);
    const received = await Promise.all([local, bob, third].map((client) => client.awaitMessages(1)));
    expect(received.map(texts)).toEqual([["bob"], ["bob@box"], ["BOB@Cloud"]]);
  });

  test("pass a question along and its answer back", async ({ cloud, alice, bob }) => {
    const carol = await cloud.connect("carol");
    await Promise.all([seen(bob, "carol@cloud"), seen(carol, "bob@box")]);
    answerAsks(carol, ({ text }) => ({ text: `${text} main` }));
    const answer = alice.ask("bob@box", { text: "Branch?", blocking: true });
    const [{ from, body }] = await bob.awaitMessages(1);
    const { content } = await bob.ask("carol@cloud", { ...body.content, blocking: true });
    expect(await bob.reply(from, body, content)).toEqual(DELIVERED);
    expect((await answer).content.text).toBe("Branch? main");
  });
});

describe.concurrent.for([
  { ...OURS, connect: (machine, name) => machine.connect(name) },
  { ...OLD, connect: connectOld },
])("with $name", ({ connect, refused, held }) => {
  const pair = test.extend({
    alice: async ({ laptop }, use) => use(await connect(laptop, "alice")),
    bob: async ({ box, alice }, use) => {
      const bob = await connect(box, "bob");
      await Promise.all([seen(alice, "bob@box"), seen(bob, "alice@laptop")]);
      await use(bob);
    },
  });

  pair("a session is seen to join, change, take another name and leave", async ({ alice, bob }) => {
    const { id } = await seen(alice, "bob@box");
    const emitted = (...event) => eventually(() => expect(alice.events).toContainEqual(event));
    await emitted("session_joined", expect.objectContaining({ id, name: "bob@box" }));
    await bob.updatePresenceAcked({ status: "tool:bash", model: "small" });
    await emitted("presence_update", expect.objectContaining({ id, status: "tool:bash", model: "small" }));
    await bob.updatePresenceAcked({ name: "robert" });
    await emitted("presence_update", expect.objectContaining({ id, name: "robert@box" }));
    expect(await remoteNames(alice)).toEqual(["robert@box"]);
    expect(await alice.send("robert@box", { text: "hi" })).toEqual(DELIVERED);
    await bob.disconnect();
    await emitted("session_left", id);
    expect(await remoteNames(alice)).toEqual([]);
  });

  pair("an ask and its reply cross unchanged, with attachments", async ({ alice, bob }) => {
    const content = {
      text: `${MIXED} \ud83d`,
      attachments: [
        { type: "file", name: "日本.txt", content: `\udc00${MIXED.repeat(1000)}` },
        { type: "snippet", name: "a.rs", content: "", language: "rust" },
      ],
    };
    const ask = await alice.send("bob@box", { ...content, expectsReply: true });
    expect(ask).toEqual(DELIVERED);
    const [{ from, body }] = await bob.awaitMessages(1);
    expect(from).toMatchObject({ id: (await seen(bob, "alice@laptop")).id, name: "alice@laptop" });
    expect(body).toMatchObject({ id: ask.id, expectsReply: true, content });
    expect(await bob.send(from.id, { ...content, replyTo: ask.id })).toEqual(DELIVERED);
    expect(await alice.awaitMessages(1)).toMatchObject([
      { from: { name: "bob@box" }, body: { replyTo: ask.id, content } },
    ]);
  });

  pair("messages arrive in order, and a repeated id once", async ({ alice, bob }) => {
    const sent = numbered(200);
    expect(await sendAll(alice, "bob@box", sent)).toEqual(sent.map(() => DELIVERED));
    for (const _ of [1, 2]) expect(await alice.send("bob@box", { text: "once", messageId: "one" })).toEqual(DELIVERED);
    await alice.send("bob@box", { text: "last" });
    expect(texts(await bob.awaitMessages(202))).toEqual([...sent, "once", "last"]);
  });

  pair("a name or a machine that was never seen is refused", async ({ alice, bob }) => {
    for (const to of ["nobody@box", "bob@nowhere", "bob"]) {
      expect(await alice.send(to, { text: "hi" }), to).toEqual(refused("NOT_FOUND", /./));
    }
    expect(await bob.takeMessages()).toEqual([]);
  });

  pair(
    "messages wait while the other link is down, then come once and in order",
    async ({ server, box, alice, bob }) => {
      await stopLink(box);
      await gone(alice, "bob@box");
      const sent = numbered(50);
      expect(await sendAll(alice, "bob@box", sent)).toEqual(sent.map(() => held));
      expect(await alice.send("nobody@box", { text: "hi" })).toEqual(refused("NOT_FOUND", /./));
      expect(await alice.send("bob@box", ASK)).toEqual(refused("UNREACHABLE", /box/));

      for (const expected of [sent, []]) {
        box.link = await startLink(box, server.url, "box");
        await seen(alice, "bob@box");
        expect(await alice.send("bob@box", { text: "live" })).toEqual(DELIVERED);
        expect(texts(await bob.awaitMessages(expected.length + 1))).toEqual([...expected, "live"]);
        await stopLink(box);
        await gone(alice, "bob@box");
      }
    },
  );

  pair("an ask ends when its recipient leaves", async ({ alice, bob }) => {
    const ask = await sendAsk(alice, "bob@box");
    await bob.disconnect();
    await expectNotice(alice, ask, "RECIPIENT_LEFT", "bob@box");
  });
});

describe.concurrent("the commands", () => {
  test("ask without a name, with an attachment", async ({ laptop, bob }) => {
    answerAsks(bob, ({ text, attachments: [{ name, content }] }) => ({ text: `${text} ${name} ${content}` }));
    writeTree(laptop.home, { "notes.txt": "日本語" });
    const printed = await output(laptop, ["ask", "bob@box", "Read", "--attach", "notes.txt"]);
    expect(printed.trimEnd()).toBe("Read notes.txt 日本語");
    expect(await bob.takeMessages()).toMatchObject([{ from: { name: "cli@laptop" } }]);
  });

  test("send under a name, whose inbox gets the reply and can answer that", async ({ laptop, bob }) => {
    const [sent] = await json(laptop, ["send", "bob@box", "Green", "--as", "cron"]);
    expect(sent).toMatchObject({ status: "delivered", confirmed: false });
    const [{ from, body }] = await bob.awaitMessages(1);
    expect(from.name).toBe("cron@laptop");
    const reply = await bob.reply(from, body, { text: "Thanks" });
    expect(reply).toEqual(OURS.held);
    expect(await inbox(laptop, "cron")).toMatchObject([
      { from: { name: "bob@box" }, text: "Thanks", replyTo: sent.id },
    ]);
    await output(laptop, ["reply", reply.id, "Welcome"]);
    expect(await bob.awaitMessages(1)).toMatchObject([{ from: { name: "cron@laptop" }, body: { replyTo: reply.id } }]);
  });

  test("listen --exec answers an agent and a command", async ({ laptop, box, alice }) => {
    await listen(box, "shout", ["--exec", "tr a-z A-Z"]);
    await seen(alice, "shout@box");
    expect((await alice.ask("shout@box", { text: "one" })).content.text.trimEnd()).toBe("ONE");
    expect((await output(laptop, ["ask", "shout@box", "two"])).trimEnd()).toBe("TWO");
  });

  test("an unknown target exits with 3", async ({ laptop, bob: _ }) => {
    for (const to of ["nobody@box", "bob@nowhere"]) {
      expect(await jsonError(laptop, ["send", to, "hi"])).toMatchObject({ exit: 3, code: "NOT_FOUND" });
    }
  });
});

test("two MCP hosts on two machines list, ask and answer each other", async ({ laptop, box }) => {
  const claude = await startServer(laptop, ["mcp", "--as", "claude"]);
  const codex = await startServer(box, ["mcp", "--as", "codex"]);
  await eventually(async () => expect(names((await claude.call("list")).sessions)).toContain("codex@box"));
  const asked = claude.call("ask", { to: "codex@box", text: MIXED });
  const { messages } = await codex.call("inbox", { waitSeconds: 20 });
  expect(messages).toMatchObject([{ from: { name: "claude@laptop" }, text: MIXED, expectsReply: true }]);
  await codex.call("reply", { messageId: messages[0].id, text: "yes" });
  expect(await asked).toMatchObject({ reply: { from: { name: "codex@box" }, text: "yes" } });
});

describe.concurrent("a refusal", () => {
  withoutJetStream("says that there is no JetStream to wait in", async ({ box, alice, bob: _ }) => {
    expect(await alice.send("bob@box", { text: "live" })).toEqual(DELIVERED);
    await stopLink(box);
    await gone(alice, "bob@box");
    expect(await alice.send("bob@box", { text: "hi" })).toMatchObject(refusal(/JetStream/, "UNREACHABLE"));
  });

  test("of a held message comes back as a reply", async ({ server, box, alice, bob }) => {
    await stopLink(box);
    await gone(alice, "bob@box");
    const sent = await alice.send("bob@box", { text: "which bob?" });
    expect(sent).toEqual(OURS.held);
    await box.connect("bob");
    await startLink(box, server.url, "box");
    expect(await alice.awaitMessages(1)).toMatchObject([
      { body: { replyTo: sent.id, replyError: expect.stringContaining("bob") } },
    ]);
    expect(await bob.takeMessages()).toEqual([]);
  });

  test("names max_payload, and spares the messages around it", async ({ alice, bob }) => {
    const large = "x".repeat(0.7 * MiB);
    const results = await sendAll(alice, "bob@box", ["first", "x".repeat(MiB), large, large, "last"]);
    const tooLarge = refusal(/max_payload/, "TOO_LARGE");
    expect(results).toMatchObject([DELIVERED, tooLarge, DELIVERED, DELIVERED, DELIVERED]);
    expect(texts(await bob.awaitMessages(4)).map(({ length }) => length)).toEqual([5, large.length, large.length, 4]);
  });

  test("says that no link runs here", async ({ laptop, alice, bob: _ }) => {
    await stopLink(laptop);
    await gone(alice, "bob@box");
    expect(await alice.send("bob@box", { text: "hi" })).toMatchObject(refusal(/link/, "UNREACHABLE"));
  });
});

test("the largest message that a link takes can be held, however long its group's name", async ({ sandbox }) => {
  const [maxPayload, group] = [4096, "g".repeat(400)];
  const server = await startNats(sandbox, { config: `max_payload: ${maxPayload}` });
  const [laptop, box] = await startMachines(sandbox, server.url, ["laptop", "box"], { groups: [group] });
  const [alice] = [await laptop.connect("alice", { group }), await box.connect("bob", { group })];
  await seen(alice, "bob@box");
  await stopLink(box);
  await gone(alice, "bob@box");
  let result = { code: "TOO_LARGE" };
  for (let size = maxPayload; result.code === "TOO_LARGE"; size -= 16) {
    result = await alice.send("bob@box", { text: "x".repeat(size) });
  }
  expect(result).toEqual(OURS.held);
});

describe.concurrent("an ask ends with the reason", () => {
  test.for([
    ["the other link is interrupted", ({ box }) => box.link.kill("SIGINT")],
    ["the other link is killed", ({ box }) => box.link.kill("SIGKILL")],
    ["the other link is frozen", ({ box }) => box.link.kill("SIGSTOP")],
    ["its own link is killed", ({ laptop }) => laptop.link.kill("SIGKILL")],
    ["the server is killed", ({ server }) => server.kill()],
  ])("when %s", async ([, fail], { server, laptop, box, alice, bob: _ }) => {
    const ask = await sendAsk(alice, "bob@box");
    await fail({ server, laptop, box });
    const [{ body }] = await alice.awaitMessages(1);
    expect(body).toMatchObject({ replyTo: ask.id, replyErrorCode: "RECIPIENT_LEFT" });
    expect(body.replyError).toContain("bob@box");
    expect(body.replyError).toMatch(/machine|link|server/i);
    await gone(alice, "bob@box");
  });

  test("when the other link was frozen before it, and the machine returns", async ({ box, alice, bob }) => {
    box.link.kill("SIGSTOP");
    expect(await rejection(alice.ask("bob@box", { text: "there?", timeoutMs: 30_000 }))).toMatchObject({
      code: expect.stringMatching(/^(RECIPIENT_LEFT|UNREACHABLE|UNCONFIRMED)$/),
      message: expect.stringContaining("box"),
    });
    await gone(alice, "bob@box");
    box.link.kill("SIGCONT");
    await seen(alice, "bob@box");
    answerAsks(bob);
    expect((await alice.ask("bob@box", { text: "again" })).content.text).toBe("again");
  });
});

describe.concurrent("a machine that sleeps with its connection open", () => {
  test.for([
    ["a backlog of large messages", [numbered(30).map((text) => text.padEnd(MiB / 5))]],
    ["more messages than a broker remembers", numbered(12).map((wave) => numbered(1000, `${wave}-`))],
  ])("gets %s once and in order", { timeout: 120_000 }, async ([, waves], { box, alice, bob }) => {
    box.link.kill("SIGSTOP");
    for (const wave of waves) expect(await sendAll(alice, "bob@box", wave)).toEqual(wave.map(() => OURS.held));
    box.link.kill("SIGCONT");
    await eventually(async () => expect(await alice.send("bob@box", { text: "awake" })).toEqual(DELIVERED));
    const arrived = (await bob.takeTexts()).filter((text) => text !== "awake").map((text) => text.trimEnd());
    expect(arrived.length).toBe(waves.flat().length);
    expect(arrived).toEqual(waves.flat().map((text) => text.trimEnd()));
  });
});

describe.concurrent("a cycle of asks", () => {
  /** Has each member ask the next, and returns the codes that asks have ended with, once there is one. */
  async function closeRing(members, addresses) {
    const next = (index) => addresses[(index + 1) % members.length];
    await Promise.all(members.map((member, index) => seen(member, next(index))));
    const results = await Promise.all(members.map((member, index) => member.send(next(index), ASK)));
    const ends = () => [...results.flatMap(({ code }) => code ?? []), ...members.flatMap(notices)];
    await eventually(() => expect(ends()).not.toEqual([]));
    return ends;
  }

  /** Returns once each machine has had a later roster from each other one. */
  async function exchangeRosters(members, addresses) {
    await Promise.all(members.map((member) => member.updatePresenceAcked({ model: "later" })));
    for (const [index, member] of members.entries()) {
      for (const address of addresses.toSpliced(index, 1)) await seen(member, address, { model: "later" });
    }
  }

  test.for([2, 3])("over %i machines costs one ask", async (size, { cloud, alice, bob }) => {
    const members = [alice, bob, await cloud.connect("carol")].slice(0, size);
    const addresses = ["alice@laptop", "bob@box", "carol@cloud"].slice(0, size);
    const ends = await closeRing(members, addresses);
    await exchangeRosters(members, addresses);
    expect(ends()).toEqual(["DEADLOCK"]);
  });

  test("has no cancelled ask in it", async ({ laptop, box, alice, bob }) => {
    const controller = new AbortController();
    const cancelled = rejection(alice.ask("bob@box", { text: "well?", blocking: true, signal: controller.signal }));
    await bob.awaitMessages(1);
    controller.abort();
    expect((await cancelled).code).toBe("ABORTED");
    const ask = await sendAsk(bob, "alice@laptop");

    // A true cycle that closes later is found no earlier than the false one would be.
    await closeRing([await laptop.connect("carol"), await box.connect("dave")], ["carol@laptop", "dave@box"]);
    await exchangeRosters([alice, bob], ["alice@laptop", "bob@box"]);
    expect([alice, bob].flatMap(notices)).toEqual([]);
    await expectListed(box, "bob", { waitsFor: [{ name: "alice@laptop", messageId: ask.id }] });
  });
});

describe.concurrent("a link", () => {
  test.for(["box", "BOX"])("exits when its name, %s, is taken", async (name, { sandbox, server, alice, bob: _ }) => {
    const { code, stdout, stderr } = await spawnLink(sandbox, server.url, name).exited;
    expect({ code, stdout }).toEqual({ code: 1, stdout: "" });
    expect(stderr).toMatch(/Another link .* machine name "box"/i);
    expect(await alice.send("bob@box", { text: "hi" })).toEqual(DELIVERED);
  });

  test("exits when its group has one, but not for another group", async ({ server, box, alice, bob: _ }) => {
    const { code, stdout, stderr } = await spawnLink(box, server.url, "second").exited;
    expect({ code, stdout }).toEqual({ code: 1, stdout: "" });
    expect(stderr).toMatch(/Another link .* group "default"/);
    await startLink(box, server.url, "third", { groups: ["red"] });
    expect(await alice.send("bob@box", { text: "hi" })).toEqual(DELIVERED);
  });

  test("takes over from one that was killed as the broker came back", async ({ server, box, alice, bob }) => {
    await box.replaceBroker();
    // While sessions come back, a send to nobody waits, and so does the listing with which the link follows a join.
    const waiting = alice.send("nobody@box", { text: "anyone?" }).catch((error) => error);
    await box.connect("carol");
    await sleep(20);
    await stopLink(box, "SIGKILL");
    await startLink(box, server.url, "box");
    expect(await waiting).toMatchObject({ delivered: false });
    await eventually(async () =>
      expect(await alice.send("bob@box", { messageId: "m", text: "hi" })).toEqual(DELIVERED),
    );
    expect(texts(await bob.awaitMessages(1))).toEqual(["hi"]);
  });

  test("stops at Ctrl-C while the server has not answered", async ({ sandbox }) => {
    const silent = createServer().listen(0, "127.0.0.1");
    sandbox.defer(() => silent.close());
    await once(silent, "listening");
    const link = spawnLink(sandbox, `nats://127.0.0.1:${silent.address().port}`, "box");
    await once(silent, "connection");
    expect(await stopLink({ link })).toMatchObject({ code: 0, stdout: "", stderr: "" });
  });

  test("shows its state in list and doctor", async ({ server, laptop }) => {
    const rows = async () => (await listed(laptop)).filter(({ model }) => model === "intercom link");
    const findings = async () => {
      const { stdout } = await intercom(laptop, ["doctor", "--json"]);
      return JSON.parse(stdout).findings.filter(({ topic }) => topic === "link");
    };
    const expectState = (ok, status) =>
      eventually(async () => {
        expect(await rows()).toMatchObject([{ status }]);
        expect(await findings()).toMatchObject([{ ok, message: expect.stringContaining("laptop") }]);
      });

    await expectState(true, expect.stringMatching(/\w/));
    const [{ status: linked }] = await rows();
    expect(await output(laptop, ["list"])).toContain("laptop");
    await server.kill();
    await expectState(false, expect.not.stringContaining(linked));
    await server.start();
    await expectState(true, expect.stringContaining(linked.match(/\w+/)[0]));
    await stopLink(laptop);
    await eventually(async () => expect(await rows()).toEqual([]));
  });
});

test("the examples of docs/machines.md run", async ({ sandbox }) => {
  const page = readFileSync(projectPath("docs/machines.md"), "utf8");
  const commands = [...page.matchAll(/^```sh\n([\s\S]*?)^```$/gm)].flatMap(([, code]) => code.trim().split("\n"));
  expect(page.match(/^```\w/gm)).toEqual(page.match(/^```s(?=h$)/gm));
  const [laptop, box] = [sandbox, sandbox.another()];
  await Promise.all([laptop.startBroker(), box.startBroker()]);
  const alice = await laptop.connect("alice");
  answerAsks(await box.connect("planner"), ({ text }) => ({ text: `${text} main` }));

  const onBox = Object.entries(box.env).map(([name, value]) => `${name}=${quote(value)}`);
  writeTree(laptop.home, { "bin/ssh": `#!/bin/sh\n[ "$1" = box ] && shift && ${onBox.join(" ")} exec sh -c "$*"\n` });
  chmodSync(join(laptop.home, "bin/ssh"), 0o755);
  const env = { PATH: [join(laptop.home, "bin"), dirname(EXECUTABLE), NATS_PATH].join(":") };
  const [port] = await freePorts(1);
  const run = (machine, command) => startProgram(machine, "sh", ["-c", `exec ${command}`], { env });

  for (const command of commands) {
    if (command.startsWith("nats-server")) {
      const server = run(laptop, `${command} --addr 127.0.0.1 --port ${port}`);
      await eventually(() => expect(server.printed.stderr).toContain("Server is ready"));
    } else if (command.startsWith("intercom link")) {
      expect(command).toContain("//hub:4222 ");
      const machine = command.includes("--machine box") ? box : laptop;
      const link = run(machine, command.replace("hub:4222", `127.0.0.1:${port}`));
      await eventually(() => expect(link.printed.stdout, link.printed.stderr).toMatch(/^Linked/));
    } else {
      if (command.includes("@box")) await seen(alice, "planner@box");
      const { code, stdout, stderr } = await run(laptop, command).exited;
      expect([code, stdout.trimEnd(), stderr], command).toEqual([0, "Which branch? main", ""]);
    }
  }
});
