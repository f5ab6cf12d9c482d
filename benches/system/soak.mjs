// Keeps a broker busy, with this process as the host, and fails if a message is lost or either of them keeps growing.
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { brokerBinaryPath, getBrokerSocketPath, getIntercomDirPath } from "intercom-native";
import { rounded, table } from "./numbers.mjs";
import { withDirectory, withServer } from "./server.mjs";
import { ACTIVITIES } from "./soak-activities.mjs";
import { growth, sampleMirror, takeSample } from "./soak-gauges.mjs";
import { mirrored, TEAM_ACTIVITIES } from "./soak-team.mjs";

/** The one setting that is not the default, with which no mail would expire within an hour. */
const CONFIG = { mailSeconds: 5 };
/** Tables with a limit on entries fill within 5 minutes, and those with one on age in 10. That is the midpoint. */
const MIN_JUDGED_MINUTES = 20;
const MAX_SAMPLES = 21;
const TURN_LIMIT_MS = 30_000;
const MIRROR_PAUSE_MS = 50;
const OTHER_BROKER = fileURLToPath(new URL("../../__test__/fixtures/other-broker.mjs", import.meta.url));

/** @typedef {{ name: string, pauseMs: number, turn: () => Promise<number>, turns: number, messages: number }} Running */

/** @param {Running} activity @param {number} deadline */
async function repeatUntil(activity, deadline) {
  do {
    let timer;
    /** @type {Promise<never>} */
    const stuck = new Promise((_, reject) => {
      timer = setTimeout(reject, TURN_LIMIT_MS, new Error(`${activity.name} waits for something that was lost`));
    });
    activity.messages += await Promise.race([activity.turn(), stuck]);
    activity.turns++;
    clearTimeout(timer);
    await sleep(Math.max(0, Math.min(activity.pauseMs, deadline - performance.now())));
  } while (performance.now() < deadline);
}

/** The addon's objects are freed in a later turn of the event loop than the one that collects them. */
async function collectGarbage() {
  for (let pass = 0; pass < 2; pass++) {
    globalThis.gc?.();
    await sleep(100);
  }
}

/** @typedef {{ other: import("./server.mjs").Server, agentDir: string, ownPid: number }} Beside */

/**
 * Runs a stand-in for a host's own broker, and another of ours beside it.
 * @template T
 * @param {(beside: Beside) => Promise<T>} use
 */
function withOtherBroker(use) {
  return withDirectory((agentDir) => {
    const command = ["env", `HOME=${agentDir}`, "OTHER_BROKER=reference", process.execPath, OTHER_BROKER];
    return withServer(command, agentDir, async (other) => {
      (await other.dial({ path: getBrokerSocketPath(process.platform, agentDir) })).destroy();
      return withServer([brokerBinaryPath(), "broker", "--keep-alive"], agentDir, async (own) => {
        (await own.dial({ path: join(getIntercomDirPath(agentDir), "native.sock") })).destroy();
        return use({ other, agentDir, ownPid: own.pid });
      });
    });
  });
}

/**
 * Samples are taken between turns, so each finds the same sessions connected.
 * @param {import("./server.mjs").Server} broker @param {string} agentDir @param {Beside} beside @param {number} minutes
 */
async function soak(broker, agentDir, beside, minutes) {
  (await broker.dial({ path: getBrokerSocketPath(process.platform, agentDir) })).destroy();
  /** @type {Running[]} */
  const activities = [];
  for (const [name, { start, pauseMs }] of Object.entries({ ...ACTIVITIES, ...TEAM_ACTIVITIES })) {
    activities.push({ name, pauseMs, turn: await start({ broker, agentDir, group: name }), turns: 0, messages: 0 });
  }
  const turn = await mirrored({ broker: beside.other, agentDir: beside.agentDir, group: "mirror" });
  activities.push({ name: "mirror", pauseMs: MIRROR_PAUSE_MS, turn, turns: 0, messages: 0 });
  const count = Math.min(MAX_SAMPLES, Math.ceil(minutes * 3));
  const startedAt = performance.now();
  const samples = [];
  const rows = [];
  while (samples.length < count) {
    const deadline = startedAt + (minutes * 60_000 * (samples.length + 1)) / count;
    await Promise.all(activities.map((activity) => repeatUntil(activity, deadline)));
    await collectGarbage();
    const sample = { ...takeSample(broker.pid, getIntercomDirPath(agentDir)), ...sampleMirror(beside.ownPid) };
    const row = [((performance.now() - startedAt) / 60_000).toFixed(1), ...Object.values(sample).map(rounded)];
    samples.push(sample);
    rows.push(row);
    console.error(`Sample ${samples.length} of ${count}: ${row.join(" ")}`);
  }
  const work = activities.map(({ name, turns, messages }) => [name, rounded(turns), rounded(messages)]);
  console.log(`${table(["Minute", ...Object.keys(samples[0] ?? {})], rows)}\n`);
  console.log(`${table(["Activity", "Turns", "Messages"], work)}\n\nNo message was lost.`);
  return samples;
}

/** @param {import("./soak-gauges.mjs").Sample[]} samples @param {number} minutes */
function judge(samples, minutes) {
  if (minutes < MIN_JUDGED_MINUTES) {
    console.log(`Growth is judged only in a soak of ${MIN_JUDGED_MINUTES} minutes or more.`);
    return true;
  }
  const faults = growth(samples);
  console.log(faults.length > 0 ? `Not flat: ${faults.join("; ")}.` : "Everything stayed flat.");
  return faults.length === 0;
}

const minutes = Number(parseArgs({ options: { minutes: { type: "string", default: "20" } } }).values.minutes);
if (!(minutes > 0) || !globalThis.gc || process.platform !== "linux") {
  console.error("Usage, on Linux: npm run soak -- [--minutes 20]");
  process.exit(2);
}

await withDirectory((agentDir) => {
  mkdirSync(getIntercomDirPath(agentDir));
  writeFileSync(join(getIntercomDirPath(agentDir), "config.json"), JSON.stringify(CONFIG));
  return withServer([brokerBinaryPath(), "broker"], agentDir, async (broker) => {
    // Exits from in here: clients that outlived the broker would start another.
    try {
      await withOtherBroker(async (beside) => {
        process.exit(judge(await soak(broker, agentDir, beside, minutes), minutes) ? 0 : 1);
      });
    } catch (error) {
      console.error(error);
      process.exit(1);
    }
  });
});
