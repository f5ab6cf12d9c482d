// One trial of a server. Without a message size, it is of its start.
import { setTimeout as sleep } from "node:timers/promises";
import { DIALECTS } from "./dialects.mjs";
import { MiB, median } from "./numbers.mjs";
import { cpuMeter, residentMiB } from "./proc.mjs";
import { withDirectory, withServer } from "./server.mjs";
import { register, sessionRecord } from "./session.mjs";
import { prose, Traffic } from "./traffic.mjs";

const MAX_WINDOW = 64;
const MAX_WINDOW_BYTES = 4 * MiB;
/** Every join is announced to its whole group, so only the sender's is large. */
const SENDERS_GROUP_SIZE = 1000;
const OTHER_GROUP_SIZE = 20;
const JOINS_AT_ONCE = 50;
const SETTLE_MS = 200;

/** @type {import("./plan.mjs").ServerTrial} */
const { dialect: kind, command, effort, load } = JSON.parse(process.argv[2] ?? "");

/**
 * @template T
 * @param {(server: import("./server.mjs").Server, dialect: import("./dialects.mjs").Dialect, dir: string) => Promise<T>} use
 */
function withSubject(use) {
  return withDirectory(async (dir) => {
    const dialect = await DIALECTS[kind](dir);
    return withServer([...command, ...dialect.args], dir, (server) => use(server, dialect, dir));
  });
}

async function start() {
  // The first start warms this process up, so it is not timed.
  const idleMiB = await withSubject(async (server, dialect) => {
    await dialect.subscribe(server, new Traffic(""));
    await sleep(SETTLE_MS);
    return residentMiB(server.pid);
  });
  /** @type {number[]} */
  const times = [];
  while (times.length < effort.starts) {
    await withSubject(async (server, dialect) => {
      await dialect.subscribe(server, new Traffic(""));
      times.push(performance.now() - server.spawnedAt);
    });
  }
  return { "Start to first registration, ms": median(times), "Memory, idle, MiB": idleMiB };
}

/** @param {import("./server.mjs").Server} broker @param {string} dir @param {number} count */
async function addBystanders(broker, dir, count) {
  const records = Array.from({ length: count }, (_, nth) => {
    const group = nth < SENDERS_GROUP_SIZE ? undefined : `group-${Math.floor(nth / OTHER_GROUP_SIZE)}`;
    return sessionRecord(`bystander-${nth}`, group);
  });
  while (records.length > 0) {
    await Promise.all(records.splice(0, JOINS_AT_ONCE).map((record) => register(broker, dir, record)));
  }
}

/** @param {import("./plan.mjs").Load} load */
function underLoad({ figure, gauge, bytes, sessions }) {
  return withSubject(async (server, dialect, dir) => {
    await addBystanders(server, dir, sessions - 2);
    const traffic = new Traffic(prose(bytes));
    await dialect.subscribe(server, traffic);
    const post = await dialect.publish(server, traffic);
    const window = Math.min(MAX_WINDOW, Math.floor(MAX_WINDOW_BYTES / bytes));
    // With a fixed batch, a slower server does not get more messages with each read.
    const pace = { window, batch: window / 2 };
    await traffic.flow(post, { ...pace, ms: effort.warmUpMs });
    const cpuMicros = cpuMeter(server.pid);
    const { count } = await traffic.flow(post, { ...pace, ms: effort.measureMs });
    return { [figure]: gauge === "memory" ? residentMiB(server.pid) : cpuMicros() / count };
  });
}

console.log(JSON.stringify(await (load ? underLoad(load) : start())));
