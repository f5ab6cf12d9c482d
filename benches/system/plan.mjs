// Which trials make up the benchmark.
import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { brokerBinaryPath } from "intercom-native";
import { KiB, MiB, rounded } from "./numbers.mjs";

/**
 * @typedef {{ rounds: number, starts: number, broadcasts: number, warmUpMs: number, measureMs: number }} Effort
 * @typedef {{ figure: string, gauge: "cpu" | "memory", bytes: number, sessions: number }} Load
 * @typedef {{ dialect: keyof typeof import("./dialects.mjs").DIALECTS, command: string[] }} Subject
 * @typedef {Subject & { effort: Effort, load?: Load }} ServerTrial
 * @typedef {Subject & { effort: Effort, bytes: number }} HeldTrial
 * @typedef {{ effort: Effort, module: string, spawnOnly?: boolean, figure?: string }} ClientTrial
 * @typedef {{ effort: Effort, size: number }} QueueTrial
 * @typedef {{ effort: Effort, sessions: number, window?: number }} BroadcastTrial With a window, it sends to each.
 * @typedef {{ effort: Effort, held: number }} ClaimsTrial
 *
 * @typedef {object} Trial A run of one script in a fresh process. It prints figures, which fill one column.
 * @property {string} column
 * @property {ServerTrial | HeldTrial | ClientTrial | QueueTrial | BroadcastTrial | ClaimsTrial} input
 *
 * @typedef {object} Measurement Trials that are compared with each other, and so take turns.
 * @property {string} name
 * @property {string} section
 * @property {string} script
 * @property {Trial[]} trials
 * @property {string} [runtime]
 * @property {number} [repeats]
 *
 * @typedef {{ effort: Effort, runtimes: string[], anchors: boolean, vsBroker?: string[], vsClient?: string }} Choices
 */

export const OURS = "Ours";
export const OTHER = "Other";
const [BROADCAST, ONE_BY_ONE, PIPELINED] = ["Broadcast", "Sends, 1 in flight", "Sends, 64 in flight"];
const [FEW_CLAIMS, MANY_CLAIMS] = ["100 claims", "10,000 claims"];

/** The columns that are one column divided by another. @type {Record<string, [string, string]>} */
export const QUOTIENTS = {
  "Broadcast / 1 in flight": [BROADCAST, ONE_BY_ONE],
  "Broadcast / 64 in flight": [BROADCAST, PIPELINED],
  "10,000 / 100": [MANY_CLAIMS, FEW_CLAIMS],
};

const SMALL_BYTES = 200;
/** The largest leaves room for the envelope within the default limit of NATS. */
const SIZES = { "200 B": SMALL_BYTES, "16 KiB": 16 * KiB, "1 MiB": MiB - KiB };
const SESSION_COUNTS = [10, 100, 1000, 10_000];
const MAX_OTHER_SESSIONS = 1000;
const GROUP_SIZES = [100, 1000];
const QUEUE_SIZES = [1000, 10_000, 100_000];

/** @type {Record<string, Subject>} */
const ANCHORS = {
  NATS: { dialect: "nats", command: ["nats-server"] },
  Redis: { dialect: "redis", command: ["redis-server"] },
};

/** @param {Choices} choices @returns {Measurement[]} */
function serverMeasurements({ effort, anchors, vsBroker }) {
  /** @type {Record<string, Subject>} */
  const ours = { [OURS]: { dialect: "intercom", command: [brokerBinaryPath(), "broker"] } };
  /** @type {Record<string, Subject>} */
  const brokers = vsBroker ? { ...ours, [OTHER]: { dialect: "intercom", command: vsBroker } } : ours;
  const servers = anchors ? { ...brokers, ...ANCHORS } : brokers;
  /** @param {string} name @param {Record<string, Subject>} subjects @param {Load} [load] */
  const measurement = (name, subjects, load) => ({
    name,
    section: "Broker",
    script: "trial-server.mjs",
    trials: Object.entries(subjects).map(([column, subject]) => ({ column, input: { ...subject, effort, load } })),
  });
  return [
    measurement("start", servers),
    measurement("memory", brokers, {
      figure: `Memory, ${rounded(MAX_OTHER_SESSIONS)} sessions, after traffic, MiB`,
      gauge: "memory",
      bytes: SMALL_BYTES,
      sessions: MAX_OTHER_SESSIONS,
    }),
    ...Object.entries(SIZES).map(([size, bytes]) => {
      /** @type {Load} */
      const load = { figure: `CPU per message, ${size}, µs`, gauge: "cpu", bytes, sessions: 2 };
      return measurement(`message-${size.replace(" ", "").toLowerCase()}`, servers, load);
    }),
    {
      name: "held",
      section: "Broker",
      script: "trial-held.mjs",
      trials: Object.entries(brokers).map(([column, subject]) => ({
        column,
        input: { ...subject, effort, bytes: SMALL_BYTES },
      })),
    },
    ...SESSION_COUNTS.map((sessions) => {
      const figure = `CPU per send by name, ${rounded(sessions)} sessions, µs`;
      /** @type {Load} */
      const load = { figure, gauge: "cpu", bytes: SMALL_BYTES, sessions };
      return measurement(`sessions-${sessions}`, sessions > MAX_OTHER_SESSIONS ? ours : brokers, load);
    }),
  ];
}

/** @param {Choices} choices @param {string} runtime @returns {Measurement[]} */
function clientMeasurements({ effort, vsClient }, runtime) {
  const naming = 'const { bun, node } = process.versions; console.log(bun ? "Bun " + bun : "Node " + node)';
  const section = `Client on ${execFileSync(runtime, ["-e", naming], { encoding: "utf8" }).trim()}`;
  const modules = { [OURS]: fileURLToPath(new URL("../../index.js", import.meta.url)), [OTHER]: vsClient };
  /** @param {boolean} [spawnOnly] */
  const trials = (spawnOnly) =>
    Object.entries(modules).flatMap(([column, module]) =>
      module ? [{ column, input: { effort, module, spawnOnly } }] : [],
    );
  const module = fileURLToPath(new URL("../../intercom-native.node", import.meta.url));
  const addon = { column: OURS, input: { effort, module, figure: "Load of the addon alone, ms" } };
  return [
    { name: "client-send", script: "trial-client.mjs", trials: trials() },
    { name: "client-load", script: "trial-load.mjs", trials: trials(), repeats: effort.starts },
    { name: "client-load-addon", script: "trial-load.mjs", trials: [addon], repeats: effort.starts },
    { name: "client-spawn", script: "trial-client.mjs", trials: trials(true), repeats: effort.starts },
  ].map((measurement) => ({ ...measurement, section, runtime }));
}

/** @param {Choices} choices @returns {Measurement[]} */
function teamMeasurements({ effort }) {
  const broadcasts = GROUP_SIZES.map((sessions) => ({
    name: `broadcast-${sessions}`,
    section: "Broker's CPU for 1 KiB to everyone, ms",
    script: "trial-broadcast.mjs",
    trials: [
      { column: BROADCAST, input: { effort, sessions } },
      { column: ONE_BY_ONE, input: { effort, sessions, window: 1 } },
      { column: PIPELINED, input: { effort, sessions, window: 64 } },
    ],
  }));
  const claimsTrials = [
    { column: FEW_CLAIMS, input: { effort, held: 100 } },
    { column: MANY_CLAIMS, input: { effort, held: 10_000 } },
  ];
  return [...broadcasts, { name: "claims", section: "Claims, µs", script: "trial-claims.mjs", trials: claimsTrials }];
}

/** @param {Choices} choices @returns {Measurement[]} */
export function plan(choices) {
  const { effort, runtimes } = choices;
  const queueTrials = QUEUE_SIZES.map((size) => ({ column: `${rounded(size)} entries`, input: { effort, size } }));
  return [
    ...serverMeasurements(choices),
    ...runtimes.flatMap((runtime) => clientMeasurements(choices, runtime)),
    { name: "queue", section: "Queue, µs", script: "trial-queue.mjs", trials: queueTrials },
    ...teamMeasurements(choices),
  ];
}
