import { once } from "node:events";
import { mkdirSync, readdirSync, readFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { describe, expect } from "vitest";
import { eventually, refusal } from "./support/assertions.mjs";
import { DELIVERED } from "./support/clients.mjs";
import { seen, startLink, startMachines, startNats } from "./support/nats.mjs";
import { message, names, numbered, registration, texts } from "./support/records.mjs";
import { test as base } from "./support/sandbox.mjs";
import { dialAs, encode, header } from "./support/wire.mjs";

const GREETING = encode({ type: "channels" });
const [OPEN, DATA, CREDIT, END, CLOSE] = [1, 2, 3, 4, 5];
const WINDOW = 256 * 1024;
const MAX_DESCRIPTORS = 40;

const test = base.extend({ server: async ({ sandbox }, use) => use(await startNats(sandbox)) });

const ownSocket = (sandbox) => join(sandbox.intercomDir, "native.sock");
const descriptors = (pid) => readdirSync(`/proc/${pid}/fd`).length;
const remoteIds = async (client) =>
  (await client.listSessions()).flatMap(({ id, name }) => (name.includes("@") ? [id] : [])).sort();
const seesRemote = (client, count) => eventually(async () => expect(await remoteIds(client)).toHaveLength(count));

function packet(kind, number, body = Buffer.alloc(0)) {
  const prefix = Buffer.alloc(9);
  prefix.writeUInt8(kind);
  prefix.writeBigUInt64BE(BigInt(number), 1);
  return Buffer.concat([header(prefix.length + body.length), prefix, body]);
}

/** Calls `onPayload` for each frame of the stream whose bytes the returned function is given. */
function splitter(onPayload) {
  let rest = Buffer.alloc(0);
  return (bytes) => {
    rest = Buffer.concat([rest, bytes]);
    while (rest.length >= 4 && rest.length >= 4 + rest.readUInt32BE()) {
      const end = 4 + rest.readUInt32BE();
      onPayload(rest.subarray(4, end));
      rest = rest.subarray(end);
    }
  };
}

/** A shared socket, spoken as docs/protocol.md describes it. Its channels give no credit unless they are told to. */
async function share(sandbox) {
  const socket = connect(ownSocket(sandbox)).on("error", () => {});
  sandbox.defer(() => socket.destroy());
  const closed = new Promise((resolve) => socket.on("close", resolve));
  socket.write(GREETING);
  expect(await once(socket, "data")).toEqual([GREETING]);
  const channels = [];
  const onPacket = (payload) => channels[Number(payload.readBigUInt64BE(1)) - 1].take(payload[0], payload.subarray(9));
  socket.on("data", splitter(onPacket));

  async function register(name) {
    const number = channels.length + 1;
    const feed = splitter((payload) => channel.frames.push(JSON.parse(payload)));
    const channel = {
      frames: [],
      bytes: 0,
      isEnded: false,
      say: (kind, body) => socket.write(packet(kind, number, body)),
      write: (...frames) => channel.say(DATA, Buffer.concat(frames.map(encode))),
      gets: (frame) => eventually(() => expect(channel.frames).toContainEqual(expect.objectContaining(frame))),
      take(kind, body) {
        if (kind === END || kind === CLOSE) channel.isEnded = true;
        if (kind !== DATA) return;
        channel.bytes += body.length;
        feed(body);
      },
    };
    channels.push(channel);
    channel.say(OPEN);
    channel.write({ type: "register", session: registration(name) });
    await channel.gets({ type: "registered" });
    return channel;
  }
  return { socket, closed, register };
}

describe.concurrent("a shared socket", () => {
  const send = (id) => ({ type: "send", to: "alice", message: message(id) });
  const lists = (client, expected) =>
    eventually(async () => expect(names(await client.listSessions())).toEqual(expected));

  test("goes on while one channel's frames wait, and those keep their order", async ({ sandbox, alice, connect }) => {
    await connect("large", { cwd: "x".repeat(90_000) });
    const { register } = await share(sandbox);
    const [slow, quick] = [await register("slow"), await register("quick")];
    // Past 8 MiB of unread answers, a connection's requests wait.
    slow.write(...numbered(110).map((requestId) => ({ type: "list", requestId })), send("slow 1"), send("slow 2"));
    await eventually(() => expect(slow.bytes).toBe(WINDOW));

    quick.write(send("quick"));
    await quick.gets({ type: "delivered" });
    expect(await alice.takeTexts()).toEqual(["quick"]);
    expect(slow.bytes).toBe(WINDOW);

    for (let credited = 0; !slow.frames.some(({ messageId }) => messageId === "slow 2"); ) {
      await eventually(() => expect(slow.bytes).toBeGreaterThan(credited));
      slow.say(CREDIT, header(slow.bytes - credited));
      credited = slow.bytes;
    }
    expect(await alice.takeTexts()).toEqual(["slow 1", "slow 2"]);
  });

  test("ends one session with its channel, and all with the socket", async ({ sandbox, alice }) => {
    const { socket, register } = await share(sandbox);
    const [closing, faulty, last] = [await register("closing"), await register("faulty"), await register("last")];
    await register("quiet");
    closing.say(CLOSE);
    faulty.write({ type: "channels" });
    await eventually(() => expect(faulty.isEnded).toBe(true));
    await lists(alice, ["alice", "last", "quiet"]);

    last.write(send("last words"));
    socket.end();
    await lists(alice, ["alice"]);
    expect(await alice.takeTexts()).toEqual(["last words"]);
  });

  test.for([
    ["a packet is malformed", packet(9, 1)],
    ["number is not above the last", packet(OPEN, 1)],
    ["credit for more than was sent", packet(CREDIT, 1, header(WINDOW))],
    ["Frame is too large", header(WINDOW)],
  ])("is closed, and the log says: %s", async ([cause, bytes], { sandbox, alice }) => {
    const { socket, closed, register } = await share(sandbox);
    await register("bystander");
    socket.write(bytes);
    await closed;
    await lists(alice, ["alice"]);
    await eventually(() => expect(readFileSync(sandbox.logPath, "utf8")).toContain(cause));
  });

  test("does not hold up a broker that is told to stop", async ({ sandbox, broker }) => {
    const [unused, used] = [await share(sandbox), await share(sandbox)];
    await used.register("bob");
    broker.kill("SIGTERM");
    await Promise.all([unused.closed, used.closed, broker.exited]);
    expect(readFileSync(sandbox.logPath, "utf8")).not.toContain("had not read");
  });
});

describe.runIf(process.platform === "linux")("a link", { timeout: 240_000 }, () => {
  test("keeps 200 proxy sessions on one socket, through a broker's crash under traffic", async ({
    sandbox,
    server,
  }) => {
    const [laptop, box] = await startMachines(sandbox, server.url, ["laptop", "box"]);
    const alice = await laptop.connect("alice");
    const senders = await Promise.all(numbered(10, "sender-").map((name) => box.connect(name)));
    await Promise.all(numbered(190, "idle-").map((name) => dialAs(box, name)));
    await Promise.all([seesRemote(alice, 200), seen(senders[0], "alice@laptop")]);
    const ids = await remoteIds(alice);
    async function expectFewDescriptors() {
      for (const pid of [laptop.link.pid, await laptop.brokerPid()]) {
        expect(descriptors(pid)).toBeLessThan(MAX_DESCRIPTORS);
      }
    }
    await expectFewDescriptors();

    let isOver = false;
    const sending = senders.map(async (sender) => {
      const outcomes = [];
      while (!isOver) outcomes.push(await sender.send("alice@laptop", { text: String(outcomes.length) }));
      return outcomes;
    });
    async function flows() {
      const goal = alice.eventsNamed("message").length + 200;
      await eventually(() => expect(alice.eventsNamed("message").length).toBeGreaterThan(goal));
    }
    await flows();
    await laptop.replaceBroker();
    await flows();
    isOver = true;

    const outcomes = await Promise.all(sending);
    const received = await alice.awaitMessages(outcomes.flat().length);
    for (const [index, results] of outcomes.entries()) {
      expect(results).toEqual(results.map(() => DELIVERED));
      const own = received.filter(({ from }) => from.name === `sender-${index}@box`);
      expect(texts(own)).toEqual(numbered(results.length));
    }
    await eventually(async () => expect(await remoteIds(alice)).toEqual(ids));
    await expectFewDescriptors();

    laptop.link.kill("SIGKILL");
    await seesRemote(alice, 0);
  });

  test("serves others while a recipient has stalled, and loses nothing for it", async ({ sandbox, server }) => {
    const [laptop, box, cloud] = await startMachines(sandbox, server.url, ["laptop", "box", "cloud"]);
    const stalled = await dialAs(laptop, "stalled");
    const [alice, bob, carol] = [await laptop.connect("alice"), await box.connect("bob"), await cloud.connect("carol")];
    await Promise.all([seen(bob, "stalled@laptop"), seen(carol, "alice@laptop"), seen(alice, "carol@cloud")]);

    // The first message is larger than a channel's credit. The rest of the 32 MiB need not cross.
    const padding = " ".repeat(3 * WINDOW);
    expect(await bob.send("stalled@laptop", { text: `0${padding}` })).toEqual(DELIVERED);
    let accepted = 1;
    while ((await alice.send("stalled", { text: accepted + padding })).delivered) accepted++;

    const outcomes = await Promise.all([
      bob.send("stalled@laptop", { text: "too much" }),
      carol.send("alice@laptop", { text: "ping" }),
      alice.send("carol@cloud", { text: "pong" }),
    ]);
    expect(outcomes).toMatchObject([refusal(/not reading/, "STALLED"), DELIVERED, DELIVERED]);

    const arrived = [];
    while (arrived.length < accepted) {
      const frame = await stalled.next();
      if (frame.type === "message") arrived.push(frame.message.content.text.trim());
    }
    expect(arrived).toEqual(numbered(accepted));
    expect(await bob.send("stalled@laptop", { text: "again" })).toEqual(DELIVERED);
  });

  test("gives each proxy session a socket only while the broker knows no channels", async ({ sandbox, server }) => {
    const [box] = await startMachines(sandbox, server.url, ["box"]);
    const bob = await box.connect("bob");
    await Promise.all(numbered(49, "idle-").map((name) => dialAs(box, name)));
    await sandbox.startBroker();
    const alice = await sandbox.connect("alice");

    // The link reaches the broker through this, which hangs up on the greeting as the first release does.
    let knowsChannels = false;
    let greetings = 0;
    const sockets = new Set();
    const front = createServer((socket) => {
      sockets.add(socket.on("error", () => {}).on("close", () => sockets.delete(socket)));
      socket.once("data", (first) => {
        if (first.equals(GREETING)) greetings++;
        if (first.equals(GREETING) && !knowsChannels) return socket.destroy();
        const broker = connect(ownSocket(sandbox)).on("error", () => socket.destroy());
        socket.on("close", () => broker.destroy());
        broker.write(first);
        socket.pipe(broker).pipe(socket);
      });
    });
    sandbox.defer(() => front.close());
    const laptop = sandbox.another();
    mkdirSync(laptop.intercomDir, { recursive: true });
    await once(front.listen(ownSocket(laptop)), "listening");
    const link = await startLink(laptop, server.url, "laptop");

    await Promise.all([seesRemote(alice, 50), seen(bob, "alice@laptop")]);
    expect(await bob.send("alice@laptop", { text: "before" })).toEqual(DELIVERED);
    expect(sockets.size).toBeGreaterThan(50);
    expect(greetings).toBe(1);

    knowsChannels = true;
    for (const socket of sockets) socket.destroy();
    await eventually(() => expect(greetings).toBe(2));
    await eventually(() => expect(descriptors(link.pid)).toBeLessThan(MAX_DESCRIPTORS));
    await seesRemote(alice, 50);
    expect(await bob.send("alice@laptop", { text: "after" })).toEqual(DELIVERED);
    expect(await alice.takeTexts()).toEqual(["before", "after"]);
  });
});
