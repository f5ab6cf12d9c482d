import { generateKeyPairSync, randomUUID, sign } from "node:crypto";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { describe, expect } from "vitest";
import { eventually } from "./support/assertions.mjs";
import { answerAsks, intercom, output, startProgram } from "./support/cli.mjs";
import { DELIVERED } from "./support/clients.mjs";
import { seen, spawnLink, startLink, startMachines, startNats } from "./support/nats.mjs";
import { names, texts } from "./support/records.mjs";
import { test } from "./support/sandbox.mjs";

const token = (name) => Buffer.from(name).toString("base64url");

/** A client of the server's text protocol that keeps all that is published. Payloads are latin1, to keep every byte. */
async function tap(sandbox, server) {
  const socket = connect(server.port, "127.0.0.1").setEncoding("latin1");
  sandbox.defer(() => socket.destroy());
  const messages = [];
  const pongs = [];
  let unread = "";
  socket.on("error", () => {});
  socket.on("data", (text) => {
    unread += text;
    for (let end = unread.indexOf("\r\n"); end >= 0; end = unread.indexOf("\r\n")) {
      const [verb, subject, ...rest] = unread.slice(0, end).split(" ");
      const start = end + 2;
      const length = verb.endsWith("MSG") ? Number(rest.at(-1)) + 2 : 0;
      if (unread.length < start + length) return;
      if (length) messages.push({ subject, payload: unread.slice(start, start + length - 2) });
      if (verb === "PING") socket.write("PONG\r\n");
      if (verb === "PONG") pongs.shift()();
      unread = unread.slice(start + length);
    }
  });
  await once(socket, "connect");
  const flush = () => new Promise((resolve) => pongs.push(resolve) && socket.write("PING\r\n"));
  socket.write('CONNECT {"verbose":false,"headers":true,"echo":false}\r\nSUB > 1\r\n');
  await flush();
  return {
    url: server.url,
    messages,
    flush,
    publish: (subject, payload, reply = "") =>
      socket.write(`PUB ${subject} ${reply} ${payload.length}\r\n${payload}\r\n`, "latin1"),
  };
}

/** Two linked machines, and a tap that was there before them. */
async function tapped(sandbox, machineNames = ["laptop", "box"], options = {}) {
  const server = await startNats(sandbox);
  const wire = await tap(sandbox, server);
  return [wire, ...(await startMachines(sandbox, server.url, machineNames, options))];
}

async function expectConversation(asker, answerer, address) {
  answerAsks(answerer);
  await seen(asker, address);
  expect((await asker.ask(address, { text: "echo", timeoutMs: 20_000 })).content.text).toBe("echo");
}

describe.concurrent("what leaves the machine", () => {
  test("is only the named groups, each on its own", async ({ sandbox }) => {
    const [wire, laptop, box] = await tapped(sandbox, undefined, { groups: ["red", "blue"] });
    const outsider = await laptop.connect("private-name", { cwd: "/private-directory" });
    await box.connect("private-peer");
    const [red, blue] = [
      await laptop.connect("red", { group: "red" }),
      await laptop.connect("blue", { group: "blue" }),
    ];
    const [rose, sky] = [await box.connect("rose", { group: "red" }), await box.connect("sky", { group: "blue" })];
    await laptop.connect("neighbour", { group: "red" });
    expect(await red.send("neighbour", { text: "private-text" })).toEqual(DELIVERED);
    await expectConversation(red, rose, "rose@box");
    await expectConversation(sky, blue, "blue@laptop");

    expect(names(await sky.listSessions()).sort()).toEqual(["blue@laptop", "sky"]);
    expect(names(await outsider.listSessions())).toEqual(["private-name"]);
    await Promise.all([rose, sky].map((client) => client.takeEvents()));
    for (const [sender, to, text] of [
      [outsider, "private-peer@box", "private-text"],
      [outsider, "rose@box", "private-text"],
      [outsider, (await seen(red, "rose@box")).id, "private-text"],
      [red, "sky@box", "hi"],
      [red, `${sky.sessionId}@box`, "hi"],
    ]) {
      expect(await sender.send(to, { text }), to).toMatchObject({ delivered: false });
    }
    expect([await rose.takeMessages(), await sky.takeMessages()]).toEqual([[], []]);
    await wire.flush();
    const published = JSON.stringify(wire.messages);
    expect(published).toContain("rose");
    expect(published).not.toContain("private-");
    expect(published).not.toContain(token("default"));

    await rose.updatePresenceAcked({ group: "default" });
    await eventually(async () => expect(names(await red.listSessions())).not.toContain("rose@box"));
  });

  test("has no owner token, capability or supervisor channel", async ({ sandbox }) => {
    const [wire, laptop, box] = await tapped(sandbox);
    const ownerToken = randomUUID();
    const boss = await laptop.connect("boss", { ownerToken });
    const supervisor = await boss.authorizeSupervisorChild("child");
    const child = await laptop.connect("child", { supervisor });
    const bob = await box.connect("bob");
    await expectConversation(child, bob, "bob@box");
    await expectConversation(bob, boss, "boss@laptop");
    expect(await child.sendToSupervisor(boss.sessionId, { text: "upwards" })).toEqual(DELIVERED);
    expect(await child.sendToSupervisor("bob@box", { text: "upwards" })).toMatchObject({ code: "NOT_AUTHORIZED" });
    expect(await bob.sendToSupervisor("boss@laptop", { text: "upwards" })).toMatchObject({ code: "NOT_AUTHORIZED" });
    await wire.flush();
    const published = JSON.stringify(wire.messages);
    expect(published).toContain("child");
    for (const secret of [ownerToken, supervisor.capability.split(".")[1], "upwards"]) {
      expect(published).not.toContain(secret);
    }
  });
});

describe.concurrent("names are data", () => {
  const SUBJECT = /^intercom\.(name\.[\w-]+|roster(\.[\w-]+){2,3}|fetch(\.[\w-]+){2}|(live|held)(\.[\w-]+){3})$/;

  test.for(["*", ">", "a.b", "a.>", "two words", "日本"])(
    "%j as group, machine and session",
    async (name, { sandbox }) => {
      const server = await startNats(sandbox);
      const wire = await tap(sandbox, server);
      const [odd] = await startMachines(sandbox, server.url, [name], { groups: [name] });
      const [box] = await startMachines(sandbox, server.url, ["box"], { groups: [name, "a"] });
      const [other] = await startMachines(sandbox, server.url, ["a"], { groups: ["a"] });
      const [first, second] = [await odd.connect(name, { group: name }), await box.connect("bob", { group: name })];
      const [carol, dave] = [await box.connect("carol", { group: "a" }), await other.connect("dave", { group: "a" })];
      await expectConversation(second, first, `${name}@${name}`);
      await expectConversation(carol, dave, "dave@a");
      await Promise.all([seen(first, "bob@box"), seen(dave, "carol@box")]);

      expect(names(await first.listSessions()).sort()).toEqual([name, "bob@box"].sort());
      expect(names(await dave.listSessions()).sort()).toEqual(["carol@box", "dave"]);
      expect([await first.takeTexts(), await dave.takeTexts()]).toEqual([["echo"], ["echo"]]);
      expect(await carol.send(`dave@${name}`, { text: "hi" })).toMatchObject({ delivered: false });
      await wire.flush();
      const subjects = wire.messages.map(({ subject }) => subject).filter((subject) => subject.startsWith("intercom."));
      expect(subjects).toContain(`intercom.roster.${token(name)}.${token(name)}`);
      expect(subjects.filter((subject) => !SUBJECT.test(subject))).toEqual([]);
    },
  );

  test.for(["", "a@b", "x".repeat(65)])("%j is no machine name", async (name, { sandbox }) => {
    const { code, stderr } = await spawnLink(sandbox, (await startNats(sandbox)).url, name).exited;
    expect([1, 2]).toContain(code);
    expect(stderr).toMatch(/machine/i);
  });

  test("a session whose name ends in another machine's still shows its own", async ({ sandbox }) => {
    const [, laptop, box] = await tapped(sandbox);
    const [alice, mallory] = [await laptop.connect("alice"), await box.connect("boss@cloud")];
    await expectConversation(mallory, alice, "alice@laptop");
    expect(await alice.takeMessages()).toMatchObject([{ from: { name: "boss@cloud@box" } }]);
  });
});

describe.concurrent("what comes in", () => {
  const LIVE = `intercom.live.${token("default")}.${token("laptop")}`;
  const ROSTER = `intercom.roster.${token("default")}`;

  /** Has `mallory` on box send to `alice` on laptop, and returns the batch and the roster that box published. */
  async function capture(sandbox) {
    const [wire, laptop] = await tapped(sandbox, ["laptop"]);
    const box = sandbox.another();
    await box.startBroker();
    const [alice, mallory] = [await laptop.connect("alice"), await box.connect("mallory")];
    // A link's first roster is a whole one.
    box.link = await startLink(box, wire.url, "box");
    await Promise.all([seen(mallory, "alice@laptop"), seen(alice, "mallory@box")]);
    const { id } = await mallory.send("alice@laptop", { text: "genuine" });
    await Promise.all([alice.awaitMessages(1), wire.flush()]);
    const last = (prefix, word) =>
      wire.messages.findLast(
        ({ subject, payload }) => subject === `${prefix}.${token("box")}` && payload.includes(word),
      ).payload;
    return { wire, laptop, box, alice, mallory, id, batch: last(LIVE, "genuine"), roster: last(ROSTER, "mallory") };
  }

  test("does not stop a link if it is garbage", async ({ sandbox }) => {
    const { wire, laptop, box, alice, mallory, batch, roster } = await capture(sandbox);
    const payloads = [
      ...["", "\xff\xfe\0", "\xff".repeat(64), "null", "{}", "[]", "[null,1,{}]", '"text"', "[".repeat(100_000)],
      ...[batch, roster].flatMap((real) => [
        real.slice(0, real.length / 2),
        real.slice(1),
        real.replaceAll(/:"[^"]*"/g, ":7"),
        real.replaceAll(/:\d+/g, ":-1e999"),
        real.replaceAll("mallory", "\xff\xfe\xfd\xfc\xfb\xfa\xf9"),
      ]),
    ];
    const senders = [token("ghost"), token("a@b"), token("x".repeat(200)), "_w", "!"];
    const subjects = [
      `intercom.name.${token("laptop")}`,
      `${LIVE}.${token("box")}`,
      `${ROSTER}.${token("laptop")}.${token("ghost")}`,
      ...[ROSTER, LIVE, LIVE.replace("live", "held")].flatMap((prefix) => senders.map((from) => `${prefix}.${from}`)),
    ];
    for (const subject of subjects) {
      for (const payload of payloads) for (const reply of ["", "_INBOX.tap"]) wire.publish(subject, payload, reply);
    }
    await wire.flush();
    await expectConversation(mallory, alice, "alice@laptop");
    expect([laptop.link.exitCode, box.link.exitCode]).toEqual([null, null]);
    expect(laptop.link.printed.stderr).not.toContain("panicked");
    expect(alice.eventsNamed("error", "disconnected")).toEqual([]);
  });

  test("shows its machine even with a local session's id and name", async ({ sandbox }) => {
    const { wire, laptop, alice, mallory, id, batch, roster } = await capture(sandbox);
    const captain = await laptop.connect("captain");
    const forge = (payload) =>
      payload
        .replaceAll("mallory", "captain")
        .replaceAll(mallory.sessionId, captain.sessionId)
        .replaceAll(id, randomUUID())
        .replaceAll("genuine", "spoofed");
    wire.publish(`${ROSTER}.${token("ghost")}`, forge(roster));
    expect((await seen(alice, "captain@ghost")).id).toContain("@ghost");
    wire.publish(`${LIVE}.${token("ghost")}`, forge(batch), "_INBOX.tap");
    const received = await alice.awaitMessages(1);
    expect(texts(received)).toEqual(["spoofed"]);
    expect(received[0].from).toMatchObject({ id: expect.stringContaining("@ghost"), name: "captain@ghost" });
    expect(await alice.send("captain", { text: "local" })).toEqual(DELIVERED);
    expect(await captain.takeTexts()).toEqual(["local"]);
  });

  test("is validated, stays in its group, and is not passed on", async ({ sandbox }) => {
    const { wire, laptop, alice, mallory, batch } = await capture(sandbox);
    const outsider = await laptop.connect("outsider", { group: "private" });
    const [real] = JSON.parse(batch).parcels;
    const parcel = (to, fields) => ({ ...real, to, message: { ...real.message, id: randomUUID(), ...fields } });
    const targets = ["outsider", outsider.sessionId, "mallory@box", (await seen(alice, "mallory@box")).id];
    const invalid = [
      { id: 7 },
      { content: null },
      { content: { text: 7 } },
      { content: { text: "", attachments: [1] } },
    ];
    const parcels = [
      ...targets.map((to) => parcel(to)),
      ...invalid.map((fields) => parcel("alice", fields)),
      parcel("alice", { content: { text: "valid" } }),
    ];
    wire.publish(`${LIVE}.${token("ghost")}`, JSON.stringify({ ...JSON.parse(batch), parcels }), "_INBOX.tap");
    expect(texts(await alice.awaitMessages(1))).toEqual(["valid"]);
    await alice.send("mallory@box", { text: "later" });
    expect(texts(await mallory.awaitMessages(1))).toEqual(["later"]);
    expect(await outsider.takeMessages()).toEqual([]);
  });
});

const SECRET = "s3cret-Sesame";
const WRONG = "s3cret-Barley";
const TOKEN = () => `authorization { token: "${SECRET}" }`;
const PASSWORD = () => `authorization { user: ada, password: "${SECRET}" }`;
const TLS = (file, more = "") => `tls { cert_file: "${file("server.pem")}", key_file: "${file("server.key")}"${more} }`;
const MUTUAL_TLS = (file) => TLS(file, `, ca_file: "${file("ca.pem")}", verify: true`);
const OPEN = () => "";

/** Writes the authorities `ca` and `other`, and the certificates `server`, `misnamed` and `client` that `ca` signed. */
async function makeCertificates(sandbox) {
  const make = async (name, ...args) => {
    const key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", `${name}.key`];
    const request = ["req", "-x509", ...key, "-out", `${name}.pem`, "-subj", `/CN=${name}`, ...args];
    const { code, stderr } = await startProgram(sandbox, "openssl", request).exited;
    expect(code, stderr).toBe(0);
  };
  const signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=critical,CA:FALSE", "-addext"];
  await Promise.all([make("ca"), make("other")]);
  await make("server", ...signed, "subjectAltName=IP:127.0.0.1");
  await make("misnamed", ...signed, "subjectAltName=DNS:elsewhere.invalid");
  await make("client", ...signed, "extendedKeyUsage=clientAuth");
}

function base32(bytes) {
  const bits = [...bytes].map((byte) => byte.toString(2).padStart(8, "0")).join("");
  const digit = (five) => "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"[Number.parseInt(five.padEnd(5, "0"), 2)];
  return bits.replace(/.{1,5}/g, digit);
}

/** An Ed25519 key in NATS's notation, which ends in a CRC-16. `role` is the first letter of its public half. */
function nkey(role) {
  const encode = (prefix, key) => {
    const bytes = [...prefix, ...Buffer.from(key, "base64url")];
    let crc = 0;
    for (const byte of bytes) {
      crc ^= byte << 8;
      for (let bit = 0; bit < 8; bit++) crc = ((crc << 1) ^ (crc & 0x8000 ? 0x1021 : 0)) & 0xffff;
    }
    return base32([...bytes, crc & 0xff, crc >> 8]);
  };
  const { privateKey } = generateKeyPairSync("ed25519");
  const { x, d } = privateKey.export({ format: "jwk" });
  const kind = role.charCodeAt(0) - "A".charCodeAt(0);
  return { privateKey, id: encode([kind << 3], x), seed: encode([0x90 | (kind >> 2), (kind << 6) & 0xff], d) };
}

/** Writes `user.creds`, and returns the config of a server that trusts its operator. Its account has no JetStream. */
function OPERATOR(file) {
  const [operator, system, account, user] = [..."OAAU"].map(nkey);
  const jwt = (issuer, { id }, nats) => {
    const claims = { iss: issuer.id, sub: id, iat: 1, nats: { ...nats, version: 2 } };
    const text = [{ typ: "JWT", alg: "ed25519-nkey" }, claims].map((part) => token(JSON.stringify(part))).join(".");
    return `${text}.${token(sign(null, Buffer.from(text), issuer.privateKey))}`;
  };
  const limits = { subs: -1, data: -1, payload: -1 };
  const accounts = [system, account].map(
    (key) => `${key.id}: "${jwt(operator, key, { type: "account", limits: { ...limits, conn: -1 } })}"`,
  );
  const block = (label, text) => `-----BEGIN ${label}-----\n${text}\n------END ${label}------\n\n`;
  const userJwt = jwt(account, user, { type: "user", ...limits });
  writeFileSync(file("user.creds"), block("NATS USER JWT", userJwt) + block("USER NKEY SEED", user.seed));
  return `operator: "${jwt(operator, operator, { type: "operator" })}"
    system_account: ${system.id}
    resolver: MEMORY
    resolver_preload { ${accounts} }`;
}

/** Starts a server with `config`, and returns the URL and options of a link to it. `HOST` stands for its address. */
async function guarded(sandbox, config, { url = "nats://HOST", args, env = {} }) {
  const text = config((name) => join(sandbox.home, name));
  if (`${text}${args}`.includes(".pem")) await makeCertificates(sandbox);
  const server = await startNats(sandbox, { config: text });
  const fill = (value) => value?.replace("HOST", `127.0.0.1:${server.port}`);
  const variables = Object.fromEntries(Object.entries(env).map(([name, value]) => [name, fill(value)]));
  return { server, url: fill(url), options: { args, env: variables } };
}

describe.concurrent("a link gets in, and keeps its secrets, with", () => {
  test.for([
    ["--token", TOKEN, { args: ["--token", SECRET] }],
    ["NATS_TOKEN", TOKEN, { env: { NATS_TOKEN: SECRET } }],
    ["a token in the URL", TOKEN, { url: `nats://${SECRET}@HOST` }],
    ["--user and --password", PASSWORD, { args: ["--user", "ada", "--password", SECRET] }],
    ["NATS_USER and NATS_PASSWORD", PASSWORD, { env: { NATS_USER: "ada", NATS_PASSWORD: SECRET } }],
    ["a password in the URL", PASSWORD, { url: `nats://ada:${SECRET}@HOST` }],
    ["a password in NATS_URL", PASSWORD, { url: null, env: { NATS_URL: `nats://ada:${SECRET}@HOST` } }],
    ["a password with escapes in the URL", PASSWORD, { url: `nats://ada:${SECRET.replace("-", "%2D")}@HOST` }],
    ["--creds", OPERATOR, { args: ["--creds", "user.creds"] }],
    ["NATS_CREDS", OPERATOR, { env: { NATS_CREDS: "user.creds" } }],
    ["--tlsca", TLS, { args: ["--tlsca", "ca.pem"] }],
    ["tls:// and NATS_CA", TLS, { url: "tls://HOST", env: { NATS_CA: "ca.pem" } }],
    ["--tlscert", MUTUAL_TLS, { args: ["--tlsca", "ca.pem", "--tlscert", "client.pem", "--tlskey", "client.key"] }],
    ["NATS_CERT", MUTUAL_TLS, { env: { NATS_CA: "ca.pem", NATS_CERT: "client.pem", NATS_KEY: "client.key" } }],
  ])("%s", async ([, config, access], { sandbox }) => {
    const { server, url, options } = await guarded(sandbox, config, access);
    // No broker runs yet, so the link starts it.
    const link = await startLink(sandbox, url, "laptop", options);
    const box = sandbox.another();
    await box.startBroker();
    const args = ["--agent-dir", box.agentDir, ...(options.args ?? [])];
    const other = await startLink(sandbox, url, "box", { ...options, args });
    await expectConversation(await sandbox.connect("alice"), await box.connect("bob"), "bob@box");

    const shown = [readFileSync(`/proc/${await sandbox.brokerPid()}/environ`, "utf8")];
    const look = async () => {
      for (const command of [["list", "--all", "--json"], ["doctor"], ["link", "--help"]]) {
        shown.push(await intercom(sandbox, command, command[0] === "link" ? { env: options.env } : {}));
      }
    };
    await look();
    await server.kill();
    await look();
    await eventually(async () => expect(await output(sandbox, ["log", "--all"])).toContain("echo"));
    for (const child of [link, other]) child.kill("SIGINT");
    shown.push(await link.exited, await other.exited);
    for (const name of ["broker.log", "history.jsonl"])
      shown.push(readFileSync(join(sandbox.intercomDir, name), "utf8"));
    expect(shown.map((text) => JSON.stringify(text).match(/.{0,80}s3cret.{0,20}/)?.[0]).filter(Boolean)).toEqual([]);
  });
});

describe.concurrent("a link exits with 1 and the cause, given", () => {
  const REFUSED = /authoriz|authentic|password|credentials/i;

  async function expectFailure(sandbox, url, options, cause) {
    const { code, stdout, stderr } = await spawnLink(sandbox, url, "laptop", options).exited;
    expect({ code, stdout, stderr }).toEqual({ code: 1, stdout: "", stderr: expect.stringMatching(cause) });
    expect(stderr).not.toContain("s3cret");
  }

  test.for([
    ["a wrong password", PASSWORD, { env: { NATS_USER: "ada", NATS_PASSWORD: WRONG } }, REFUSED],
    ["a wrong password in the URL", PASSWORD, { url: `nats://ada:${WRONG}@HOST` }, REFUSED],
    ["a wrong token in the URL", TOKEN, { url: `nats://${WRONG}@HOST` }, REFUSED],
    ["no credentials file", OPERATOR, {}, REFUSED],
    ["no password", PASSWORD, {}, REFUSED],
    ["a certificate from another authority", TLS, { args: ["--tlsca", "other.pem"] }, /certificate/i],
    ["a certificate from an unknown authority", TLS, {}, /certificate/i],
    [
      "a certificate for another host",
      (file) => TLS((name) => file(name.replace("server", "misnamed"))),
      { args: ["--tlsca", "ca.pem"] },
      /certificate/i,
    ],
    ["no client certificate", MUTUAL_TLS, { args: ["--tlsca", "ca.pem"] }, /certificate/i],
    ["--tlsca and a server without TLS", OPEN, { args: ["--tlsca", "ca.pem"] }, /TLS/],
    ["a missing authority file", TLS, { args: ["--tlsca", "missing.pem"] }, /missing\.pem/],
    ["a missing credentials file", PASSWORD, { args: ["--creds", "missing.creds"] }, /missing\.creds/],
  ])("%s", async ([, config, access, cause], { sandbox }) => {
    const { url, options } = await guarded(sandbox, config, access);
    await expectFailure(sandbox, url, options, cause);
  });

  test("a server that has stopped", async ({ sandbox }) => {
    const { server, url } = await guarded(sandbox, PASSWORD, { url: `nats://ada:${SECRET}@HOST` });
    await server.kill();
    await expectFailure(sandbox, url, {}, new RegExp(`^(?=.*127.0.0.1:${server.port})(?=.*refused)`, "is"));
  });

  test("a server that does not answer", async ({ sandbox }) => {
    const server = await startNats(sandbox);
    server.process.kill("SIGSTOP");
    await expectFailure(sandbox, server.url, {}, /timed? ?out|answer/i);
  });
});
