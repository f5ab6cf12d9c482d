// Measures links on one nats-server: an ask between two machines beside a bare NATS request, and a fleet at rest.
//
//   link.mjs [--machines 20] [--sessions 20] [--joins 0]    on Linux
//
// With --joins, that many sessions then join the fleet in turn, and each is timed until every machine has seen it.
import { on, once, setMaxListeners } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { brokerBinaryPath, connect, getBrokerSocketPath } from "intercom-native";
import { findProgram } from "../../scripts/nats-server.mjs";
import { freePort } from "./dialects.mjs";
import { KiB, median, rounded, table } from "./numbers.mjs";
import { cpuMeter, descriptors, residentMiB } from "./proc.mjs";
import { withDirectory, withServer } from "./server.mjs";
import { readRecords, register, sessionRecord } from "./session.mjs";
import { prose } from "./traffic.mjs";

const HOST = "127.0.0.1";
const GROUP = "default";
const TEXT = prose(200);
const ROUNDS = 5;
const ROUND_MS = 600;
const SETTLE_MS = 3000;
const IDLE_MS = 8000;
const MEETING_LIMIT_MS = 300_000;
const JOIN_LIMIT_MS = 60_000;

/**
 * @typedef {import("./server.mjs").Server} Server
 * @typedef {Server & { port: number, monitorPort: number }} Nats
 * @typedef {{ name: string, dir: string, broker: Server, client: import("intercom-native").IntercomClient }} Machine
 */

/** @param {string} problem @returns {never} */
function refuse(problem) {
  console.error(problem);
  process.exit(2);
}

/**
 * `withServer` for several, each a command and its agent directory.
 * @template T
 * @param {[string[], string][]} launches
 * @param {(servers: Server[]) => Promise<T>} use
 * @returns {Promise<T>}
 */
function withServers([first, ...rest], use) {
  if (!first) return use([]);
  return withServer(...first, (server) => withServers(rest, (others) => use([server, ...others])));
}

/** @template T @param {(nats: Nats) => Promise<T>} use */
async function withNats(use) {
  const program = findProgram("nats-server") ?? refuse("nats-server is missing: run node scripts/nats-server.mjs");
  const [port, monitorPort] = await Promise.all([freePort(), freePort()]);
  const listen = ["--addr", HOST, "--port", String(port), "--http_port", String(monitorPort)];
  return withDirectory((dir) =>
    withServer([program, ...listen, "--jetstream", "--store_dir", dir], dir, async (server) => {
      (await server.dial({ host: HOST, port })).destroy();
      return use({ ...server, port, monitorPort });
    }),
  );
}

/**
 * Runs brokers that are not linked yet. On each, `session-0` is a client of this package and the others only read.
 * @template T
 * @param {number} count
 * @param {number} sessions
 * @param {(machines: Machine[]) => Promise<T>} use
 */
function withMachines(count, sessions, use) {
  return withDirectory((root) => {
    const names = Array.from({ length: count }, (_, index) => `machine-${index}`);
    const command = [brokerBinaryPath(), "broker", "--keep-alive"];
    /** @param {Server} broker @param {number} index @returns {Promise<Machine>} */
    async function populate(broker, index) {
      const name = names[index] ?? "";
      const dir = join(root, name);
      (await broker.dial({ path: getBrokerSocketPath(process.platform, dir) })).destroy();
      for (let at = 1; at < sessions; at++) await register(broker, dir, sessionRecord(`session-${at}`, GROUP));
      return { name, dir, broker, client: await connect({ name: "session-0", group: GROUP, agentDir: dir }) };
    }
    return withServers(
      names.map((name) => [command, join(root, name)]),
      async (brokers) => {
        const machines = await Promise.all(brokers.map(populate));
        return use(machines).finally(() => Promise.all(machines.map(({ client }) => client.disconnect())));
      },
    );
  });
}

/**
 * Starts every link at once, and goes on when each machine has been told of all the others' sessions.
 * @template T
 * @param {Nats} nats
 * @param {Machine[]} machines
 * @param {number} sessions
 * @param {(links: Server[], meetingMs: number) => Promise<T>} use
 */
function withLinks(nats, machines, sessions, use) {
  const remote = (machines.length - 1) * sessions;
  /** @param {Machine} machine */
  const meet = ({ name, client }) =>
    new Promise((resolve, reject) => {
      const seen = new Set();
      client.on("session_left", (id) => seen.delete(id));
      client.on("session_joined", ({ id }) => id.includes("@") && seen.add(id).size === remote && resolve(undefined));
      setTimeout(() => reject(new Error(`${name} sees ${seen.size} of ${remote} sessions`)), MEETING_LIMIT_MS).unref();
    });
  const [met, startedAt] = [Promise.all(machines.map(meet)), performance.now()];
  const link = [brokerBinaryPath(), "link", "--nats", `nats://${HOST}:${nats.port}`, "--group", GROUP];
  return withServers(
    machines.map(({ name, dir }) => [[...link, "--machine", name], dir]),
    (links) => met.then(() => use(links, performance.now() - startedAt)),
  );
}

/**
 * A client of NATS's text protocol, with one subscription.
 * @param {Nats} nats
 * @param {string} subject
 * @param {(payload: string, replyTo: string) => void} onMessage
 */
async function natsClient(nats, subject, onMessage) {
  const socket = await nats.dial({ host: HOST, port: nats.port });
  readRecords(socket, (bytes) => {
    const start = bytes.indexOf("\r\n") + 2;
    if (start < 2) return bytes.length + 1;
    const [verb, ...words] = bytes.toString("latin1", 0, start - 2).split(" ");
    if (verb === "-ERR") throw new Error(words.join(" "));
    if (verb === "PING") socket.write("PONG\r\n");
    if (verb === "PONG") socket.emit("pong");
    if (verb !== "MSG") return start;
    const end = start + Number(words.pop());
    if (end + 2 <= bytes.length) onMessage(bytes.toString("utf8", start, end), words[2] ?? "");
    return end + 2;
  });
  socket.write(`CONNECT {"verbose":false}\r\nSUB ${subject} 1\r\nPING\r\n`);
  await once(socket, "pong");
  return {
    /** @param {string} subjects The subject, and that of the reply if there is one. @param {string} payload */
    publish: (subjects, payload) => socket.write(`PUB ${subjects} ${Buffer.byteLength(payload)}\r\n${payload}\r\n`),
    close: () => socket.destroy(),
  };
}

/**
 * The median microseconds that `echo` takes to get the text back.
 * @param {() => Promise<string>} echo
 */
async function roundTrip(echo) {
  const micros = [];
  for (const deadline = performance.now() + ROUND_MS; performance.now() < deadline; ) {
    const startedAt = performance.now();
    if ((await echo()) !== TEXT) throw new Error("The text was changed");
    micros.push(1000 * (performance.now() - startedAt));
  }
  return median(micros);
}

/** Both ends of each exchange are in this process. @param {Nats} nats @param {Machine[]} machines */
async function roundTrips(nats, [here, there]) {
  if (!here || !there) throw new Error("An ask takes two machines");
  const neighbour = await connect({ name: "neighbour", group: GROUP, agentDir: here.dir });
  for (const client of [neighbour, there.client]) {
    // The last reply's result can still be on its way when the client disconnects. A lost one fails its ask.
    client.on("message", (from, message) => client.reply(from, message, message.content).catch(() => {}));
  }
  /** @param {string} to */
  const ask = (to) => async () => (await here.client.ask(to, { text: TEXT, timeoutMs: 5000 })).content.text;

  /** @type {(text: string) => void} */
  let onAnswer = () => {};
  const requester = await natsClient(nats, "answer", (text) => onAnswer(text));
  const responder = await natsClient(nats, "echo", (text, replyTo) => void responder.publish(replyTo, text));
  /** @returns {Promise<string>} */
  const request = () =>
    new Promise((resolve) => {
      onAnswer = resolve;
      requester.publish("echo answer", TEXT);
    });

  const kinds = Object.entries({
    "Bare NATS request": request,
    "Ask on one machine": ask("neighbour"),
    "Ask between two machines": ask(`session-0@${there.name}`),
  }).map(([label, echo]) => ({ label, echo, rounds: /** @type {number[]} */ ([]) }));
  for (const { echo } of kinds) await roundTrip(echo);
  // The kinds take turns, so that a busy moment does not fall on one alone.
  for (let round = 0; round < ROUNDS; round++) for (const { echo, rounds } of kinds) rounds.push(await roundTrip(echo));
  requester.close();
  responder.close();
  await neighbour.disconnect();

  const bare = median(kinds[0]?.rounds ?? []);
  return table(
    ["Round trip of 200 bytes", "Median, µs", "Lowest round", "Highest round", "Against NATS"],
    kinds.map(({ label, rounds }) => [
      label,
      ...[median(rounds), Math.min(...rounds), Math.max(...rounds)].map(rounded),
      `${rounded(median(rounds) / bare)}×`,
    ]),
  );
}

/** The messages and their payload bytes that the server has passed so far. @param {Nats} nats */
async function payloadBytes({ monitorPort }) {
  const response = await fetch(`http://${HOST}:${monitorPort}/varz`);
  return /** @type {{ in_bytes: number, out_bytes: number, out_msgs: number }} */ (await response.json());
}

/** All that the server has written so far. At rest, that is what it sends. @param {Nats} nats */
function writtenBytes({ pid }) {
  return Number(readFileSync(`/proc/${pid}/io`, "utf8").match(/^wchar: (\d+)/m)?.[1]);
}

/** @param {Nats} nats @param {Machine[]} machines @param {Server[]} links @param {number} meetingMs */
async function atRest(nats, machines, links, meetingMs) {
  await sleep(SETTLE_MS);
  let departures = 0;
  for (const { client } of machines) client.on("session_left", () => departures++);
  const before = await payloadBytes(nats);
  const kinds = Object.entries({
    "Each link": links,
    "Each broker": machines.map(({ broker }) => broker),
    "nats-server": [nats],
  }).map(([label, servers]) => ({ label, processes: servers.map(({ pid }) => ({ pid, cpu: cpuMeter(pid) })) }));
  const writtenBefore = writtenBytes(nats);
  const startedAt = performance.now();
  await sleep(IDLE_MS);
  const written = writtenBytes(nats) - writtenBefore;
  const seconds = (performance.now() - startedAt) / 1000;
  const rows = kinds.map(({ label, processes }) => [
    label,
    rounded(median(processes.map(({ pid }) => residentMiB(pid)))),
    rounded(median(processes.map(({ pid }) => descriptors(pid)))),
    rounded(median(processes.map(({ cpu }) => cpu() / seconds / 10_000))),
  ]);
  const after = await payloadBytes(nats);
  if (departures > 0) throw new Error(`${departures} sessions were seen to leave a fleet at rest`);

  /** @param {keyof typeof after} field */
  const rate = (field) => rounded((after[field] - before[field]) / KiB / seconds);
  return `${table(["At rest, median", "Resident MiB", "Descriptors", "CPU, % of a core"], rows)}

The server takes in ${rate("in_bytes")} KiB/s of payload, and sends out ${rate("out_bytes")} KiB/s in ${rounded((after.out_msgs - before.out_msgs) / seconds)} messages a second.
With NATS's framing, it writes ${rounded(written / KiB / seconds)} KiB/s.
From starting the links until everyone sees everyone: ${rounded(meetingMs)} ms.`;
}

/**
 * The milliseconds from the start of a session's connection until a client on each other machine has been told of it.
 * @param {Machine[]} machines
 * @param {Machine} home
 * @param {string} name
 */
async function timeJoin(machines, home, name) {
  const others = machines.filter((machine) => machine !== home);
  const signal = AbortSignal.timeout(JOIN_LIMIT_MS);
  setMaxListeners(0, signal);
  const told = others.map(async ({ client }) => {
    for await (const [session] of on(client, "session_joined", { signal })) {
      if (session.name === `${name}@${home.name}`) return;
    }
  });
  const startedAt = performance.now();
  const [client] = await Promise.all([connect({ name, group: GROUP, agentDir: home.dir }), ...told]);
  const elapsed = performance.now() - startedAt;
  await client.disconnect();
  return elapsed;
}

/** @param {Machine[]} machines @param {number} count */
async function joins(machines, count) {
  const times = [];
  for (let at = 0; at < count; at++) {
    const home = /** @type {Machine} */ (machines[at % machines.length]);
    times.push(await timeJoin(machines, home, `newcomer-${at}`));
  }
  return `Until a new session is seen on every machine: ${rounded(median(times))} ms in the median of ${count}, and ${rounded(Math.max(...times))} ms at most.`;
}

const twenty = /** @type {const} */ ({ type: "string", default: "20" });
const { values } = parseArgs({
  options: { machines: twenty, sessions: twenty, joins: { type: "string", default: "0" } },
});
const [count, sessions] = [Number(values.machines), Number(values.sessions)];
if (!Number.isInteger(count) || count < 2) refuse("--machines takes a whole number from 2.");
if (!Number.isInteger(sessions) || sessions < 1) refuse("--sessions takes a whole number from 1.");
const joinCount = Number(values.joins);
if (!Number.isInteger(joinCount) || joinCount < 0) refuse("--joins takes a whole number.");

// The links must not take a user's credentials or TLS settings to this server.
for (const name of Object.keys(process.env)) if (name.startsWith("NATS_")) delete process.env[name];
// Every process that is started has an exit listener.
process.setMaxListeners(0);

console.log(
  await withNats((nats) => withMachines(2, 1, (pair) => withLinks(nats, pair, 1, () => roundTrips(nats, pair)))),
);
console.log(`\n${count} machines of ${sessions} sessions, in one group:\n`);
console.log(
  await withNats((nats) =>
    withMachines(count, sessions, (fleet) =>
      withLinks(nats, fleet, sessions, async (links, meetingMs) => {
        const rest = await atRest(nats, fleet, links, meetingMs);
        return joinCount > 0 ? `${rest}\n${await joins(fleet, joinCount)}` : rest;
      }),
    ),
  ),
);
