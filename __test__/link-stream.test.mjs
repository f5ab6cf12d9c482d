// Held messages on NATS as it is deployed. TEST_NATS_SERVER names another nats-server to run these on.
import { rmSync } from "node:fs";
import { connect } from "node:net";
import { describe, expect } from "vitest";
import { eventually, refusal } from "./support/assertions.mjs";
import { DELIVERED, OURS } from "./support/clients.mjs";
import { RELEASED, seen, spawnLink, startCluster, startLeafAndHub, startLink, startNats } from "./support/nats.mjs";
import { MiB, names, numbered, texts } from "./support/records.mjs";
import { test } from "./support/sandbox.mjs";

const SLOW = { timeout: 120_000 };
const DOMAIN = { args: ["--stream-domain=hub"] };
const inDomain = (name) => ({ config: `jetstream { domain: ${name} }` });

/** A machine with a link, and with one session, called `agent`. */
async function startMachine(sandbox, name, url, options) {
  const home = sandbox.another();
  await home.startBroker();
  const machine = {
    address: `agent@${name}`,
    client: await home.connect("agent"),
    async link(laterOptions = options) {
      machine.process = await startLink(home, url, name, laterOptions);
    },
    async unlink() {
      machine.process.kill("SIGINT");
      await machine.process.exited;
    },
  };
  await machine.link();
  return machine;
}

/** Two machines that see each other. Each is given by its server's URL and its link's options. */
async function startPair(sandbox, first, second = first) {
  const pair = await Promise.all([startMachine(sandbox, "a", ...first), startMachine(sandbox, "b", ...second)]);
  await Promise.all([seen(pair[0].client, pair[1].address), seen(pair[1].client, pair[0].address)]);
  return pair;
}

async function takeDown(machine, observer) {
  await machine.unlink();
  await eventually(async () => expect(names(await observer.client.listSessions())).not.toContain(machine.address));
}

/** Sends until the outcome is the expected one, as while a cluster elects a leader. The id makes a retry safe. */
function sendUntil(outcome, from, to, text) {
  return eventually(async () => expect(await from.client.send(to.address, { text, messageId: text })).toEqual(outcome));
}

/** Holds messages for a machine whose link is down. They must arrive unprompted, and a live one after them. */
async function expectHeldMail(from, to, sent = numbered(5, `${to.address} `)) {
  await takeDown(to, from);
  await sendUntil(OURS.held, from, to, "first");
  for (const text of sent) expect(await from.client.send(to.address, { text })).toEqual(OURS.held);
  await to.link();
  const brief = (text) => `${text.slice(0, 20)} ${text.length}`;
  expect(texts(await to.client.awaitMessages(sent.length + 1)).map(brief)).toEqual(["first", ...sent].map(brief));
  await seen(from.client, to.address);
  await from.client.send(to.address, { text: "last" });
  expect(texts(await to.client.awaitMessages(1))).toEqual(["last"]);
}

const emptied = (server, config = {}) =>
  eventually(async () => expect(await server.streams()).toMatchObject([{ config, state: { messages: 0 } }]));

describe.concurrent("a leaf node", SLOW, () => {
  // In base64, as the server gives a stored message to whoever asks for it, this is larger than max_payload.
  const withLarge = ["before", "x".repeat(0.9 * MiB), "after"];

  test("without JetStream gets what the hub has held, and holds there", async ({ sandbox }) => {
    const { leaf, hub } = await startLeafAndHub(sandbox, { jetstream: false });
    const [onHub, onLeaf] = await startPair(sandbox, [hub.url], [leaf.url]);
    await expectHeldMail(onHub, onLeaf, withLarge);
    await expectHeldMail(onLeaf, onHub);
    await emptied(hub);
  });

  test("with its own JetStream creates the stream, which the hub shares", async ({ sandbox }) => {
    const { leaf, hub } = await startLeafAndHub(sandbox, inDomain("leaf"));
    const [onLeaf, onHub] = await startPair(sandbox, [leaf.url], [hub.url]);
    await expectHeldMail(onLeaf, onHub, withLarge);
    await expectHeldMail(onHub, onLeaf);
    await emptied(leaf, { num_replicas: 1 });
    expect(await hub.streams()).toEqual([]);
  });

  test.for([
    ["without JetStream", { jetstream: false }],
    ["with its own JetStream", inDomain("leaf")],
  ])("%s uses the domain that is named, where no link runs", async ([, options], { sandbox }) => {
    const { leaf, hub } = await startLeafAndHub(sandbox, options, inDomain("hub"));
    const [a, b] = await startPair(sandbox, [leaf.url, DOMAIN]);
    await expectHeldMail(a, b, withLarge);
    await emptied(hub);
    expect(await leaf.streams()).toEqual([]);
    expect(leaf.process.printed.stderr).not.toMatch(/maximum payload/i);
  });

  test("promises nothing if no stream can be reached, and names the option", async ({ sandbox }) => {
    const { leaf } = await startLeafAndHub(sandbox, { jetstream: false }, inDomain("hub"));
    const [a, b] = await startPair(sandbox, [leaf.url]);
    await takeDown(b, a);
    expect(await a.client.send(b.address, { text: "hi" })).toMatchObject(refusal(/--stream-domain/, "UNREACHABLE"));
  });

  test("that has lost its hub carries live messages, but none past a held one", async ({ sandbox }) => {
    const { leaf, hub } = await startLeafAndHub(sandbox, { jetstream: false }, inDomain("hub"));
    const [a, b] = await startPair(sandbox, [leaf.url, DOMAIN]);
    await takeDown(b, a);
    await sendUntil(OURS.held, a, b, "held");
    await hub.stop();
    await b.link();
    await seen(b.client, a.address);

    expect(await b.client.send(a.address, { text: "live" })).toEqual(DELIVERED);
    expect(await a.client.send(b.address, { text: "refused" })).toMatchObject(
      refusal(/"hub"/, expect.stringMatching(/^UN/)),
    );
    expect(await b.client.takeTexts()).toEqual([]);
    await hub.start();
    expect(texts(await b.client.awaitMessages(1))).toEqual(["held"]);
    await sendUntil(DELIVERED, a, b, "later");
    expect(texts(await b.client.awaitMessages(1))).toEqual(["later"]);
  });
});

describe("a cluster that advertises no server", SLOW, () => {
  async function startQuietCluster(sandbox) {
    const { nodes } = await startCluster(sandbox, { advertises: false });
    await eventually(async () => {
      const reports = await Promise.all(nodes.map((node) => node.report("jsz")));
      const followers = reports.map((report) => report.meta_cluster?.replicas?.filter(({ current }) => current).length);
      expect(followers).toContain(2);
    });
    return nodes;
  }

  test("keeps three replicas, so both kinds of message flow with one server stopped", async ({ sandbox }) => {
    const nodes = await startQuietCluster(sandbox);
    const [a, b] = await startPair(sandbox, [nodes[0].url], [nodes[1].url]);
    await expectHeldMail(a, b);
    await emptied(nodes[2], { num_replicas: 3 });
    await nodes[2].stop();
    await sendUntil(DELIVERED, b, a, "live");
    expect(texts(await a.client.awaitMessages(1))).toEqual(["live"]);
    await expectHeldMail(b, a);
  });

  test("carries live messages with two stopped", async ({ sandbox }) => {
    const nodes = await startQuietCluster(sandbox);
    const [a, b] = await startPair(sandbox, [nodes[0].url]);
    await expectHeldMail(a, b);
    await Promise.all([nodes[1].stop(), nodes[2].stop()]);
    await sendUntil(DELIVERED, b, a, "live");
    expect(texts(await a.client.awaitMessages(1))).toEqual(["live"]);
  });
});

describe.concurrent("the stream", SLOW, () => {
  const SMALL = { config: "jetstream { max_file_store: 10MB }" };

  test("fits a server with little storage, and refuses more than it holds", async ({ sandbox }) => {
    const server = await startNats(sandbox, SMALL);
    const [a, b] = await startPair(sandbox, [server.url]);
    await expectHeldMail(a, b);
    await emptied(server, { max_bytes: 4 * MiB });

    await takeDown(b, a);
    const large = numbered(4).map((text) => text.padEnd(0.9 * MiB));
    for (const text of large) expect(await a.client.send(b.address, { text })).toEqual(OURS.held);
    const full = refusal(/JetStream could not hold/, "UNREACHABLE");
    expect(await a.client.send(b.address, { text: large[0] })).toMatchObject(full);

    // A smaller size would delete some.
    await b.link({ args: ["--stream-size=1"] });
    expect(texts(await b.client.awaitMessages(4)).map((text) => text.trimEnd())).toEqual(numbered(4));
    await emptied(server, { max_bytes: 4 * MiB });
  });

  test("has the size and the replicas that the options name", async ({ sandbox }) => {
    const server = await startNats(sandbox);
    const [a, b] = await startPair(sandbox, [server.url, { args: ["--stream-size=3", "--stream-replicas=1"] }]);
    await expectHeldMail(a, b);
    await emptied(server, { max_bytes: 3 * MiB, num_replicas: 1 });
    await a.unlink();
    await a.link({ args: ["--stream-size=5"] });
    await emptied(server, { max_bytes: 5 * MiB, discard: "new" });
    await a.unlink();
    await a.link({ args: ["--stream-replicas=3"] });
    await emptied(server, { num_replicas: 1 });
  });

  test.for([
    ["--stream-size=100", /storage|resources/],
    ["--stream-replicas=3", /replicas/],
    ["--stream-domain=elsewhere", /"elsewhere"/],
  ])("says why it cannot be had with %s, and live messages flow", async ([option, cause], { sandbox }) => {
    const server = await startNats(sandbox, SMALL);
    const [a, b] = await startPair(sandbox, [server.url, { args: [option] }]);
    expect(await a.client.send(b.address, { text: "live" })).toEqual(DELIVERED);
    await takeDown(b, a);
    expect(await a.client.send(b.address, { text: "hi" })).toMatchObject(refusal(cause, "UNREACHABLE"));
  });

  test.for(["--stream-size=0", "--stream-replicas=6", "--stream-domain=a.b"])(
    "refuses %s",
    async (option, { sandbox }) => {
      const server = await startNats(sandbox);
      const { code, stderr } = await spawnLink(sandbox, server.url, "a", { args: [option] }).exited;
      expect([code, stderr]).toEqual([2, expect.stringContaining(option.split("=")[0])]);
    },
  );

  test("is watched by a consumer, which wakes its bridge", async ({ sandbox }) => {
    const server = await startNats(sandbox);
    const [a, b] = await startPair(sandbox, [server.url]);
    await takeDown(b, a);
    await sendUntil(OURS.held, a, b, "creates the stream");
    await eventually(async () => expect(await server.streams()).toMatchObject([{ state: { consumer_count: 1 } }]));

    const subject = `intercom.held.${["default", "a", "c"].map((name) => Buffer.from(name).toString("base64url")).join(".")}`;
    const message = { id: "m", timestamp: 1, content: { text: "unannounced" } };
    const batch = JSON.stringify({
      check: false,
      parcels: [{ from: { id: "x" }, listed: false, to: "agent", message }],
    });
    const socket = connect(server.port, "127.0.0.1").resume();
    sandbox.defer(() => socket.destroy());
    socket.write(`CONNECT {"verbose":false}\r\nPUB ${subject} ${batch.length}\r\n${batch}\r\n`);
    expect(texts(await a.client.awaitMessages(1))).toEqual(["unannounced"]);
  });

  test("keeps no ask back once it is lost with its server's storage", async ({ sandbox }) => {
    const server = await startNats(sandbox);
    const [a, b] = await startPair(sandbox, [server.url]);
    await takeDown(b, a);
    await sendUntil(OURS.held, a, b, "lost");
    await server.stop();
    rmSync(server.storage, { recursive: true });
    await server.start();
    await b.link();
    await seen(a.client, b.address);
    const ask = { text: "there?", messageId: "ask", expectsReply: true };
    await eventually(async () => expect(await a.client.send(b.address, ask)).toEqual(DELIVERED));
  });
});

describe.runIf(RELEASED).concurrent("a released link", SLOW, () => {
  test.for(["creates", "finds"])("that %s the stream shares it with a new one", async (role, { sandbox }) => {
    const { url } = await startNats(sandbox);
    const pair = await startPair(sandbox, [url, { executable: RELEASED }], [url]);
    const [first, second] = role === "creates" ? pair : pair.toReversed();
    await expectHeldMail(first, second);
    await expectHeldMail(second, first);
  });
});
