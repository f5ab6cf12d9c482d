// Measures this package, and any other broker and client beside it.
import { execFile } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs, promisify } from "node:util";
import { getBrokerPidPath } from "intercom-native";
import { plan } from "./plan.mjs";
import { Report } from "./report.mjs";
import { withDirectory } from "./server.mjs";

const USAGE = `Usage, on Linux: npm run bench -- [OPTION]...
  --vs-broker CMD     Another broker. CMD is split at spaces, and must stay in the foreground.
  --vs-client MODULE  Another client: a file that exports IntercomClient and spawnBrokerIfNeeded.
  --runtime PATH      What runs the clients; it repeats. By default this Node, and the Bun in node_modules.
  --anchors           Also nats-server and redis-server, from the PATH.
  --only NAMES        Some of these, with commas: start, memory, message[-200b|-16kib|-1mib], held,
                      sessions[-10|-100|-1000|-10000], client[-send|-load|-spawn], queue,
                      broadcast[-100|-1000], claims.
  --rounds N          How many rounds each median is taken from; 3 by default. Use more to see a small difference.
  --quick             One short round, for rough figures.
  --json              Every sample too.`;

const FULL = { rounds: 3, starts: 3, broadcasts: 10, warmUpMs: 400, measureMs: 600 };
const QUICK = { rounds: 1, starts: 1, broadcasts: 2, warmUpMs: 150, measureMs: 200 };
const TRIAL_LIMIT_MS = 180_000;

/** @param {string} path */
const beside = (path) => fileURLToPath(new URL(path, import.meta.url));

/** @param {unknown} problem @returns {never} */
function refuse(problem) {
  console.error(`${problem}\n${USAGE}`);
  process.exit(2);
}

function parseOptions() {
  const [text, flag] = /** @type {const} */ ([{ type: "string" }, { type: "boolean", default: false }]);
  const runtime = /** @type {const} */ ({ type: "string", multiple: true });
  try {
    const options = {
      "vs-broker": text,
      "vs-client": text,
      runtime,
      only: text,
      rounds: text,
      anchors: flag,
      quick: flag,
      json: flag,
    };
    return parseArgs({ options }).values;
  } catch (error) {
    return refuse(error);
  }
}

/** @param {import("./plan.mjs").Measurement[]} measurements @param {string[]} names */
function select(measurements, names) {
  /** @param {string} name */
  const named = (name) => measurements.filter((each) => `${each.name}-`.startsWith(`${name}-`));
  for (const name of names) if (named(name).length === 0) refuse(`Nothing is called "${name}".`);
  return measurements.filter((each) => names.flatMap(named).includes(each));
}

/** A client leaves its broker running, where it would disturb the next trial. @param {string} agentDir */
function endBroker(agentDir) {
  try {
    const pid = Number(readFileSync(getBrokerPidPath(agentDir), "utf8"));
    if (pid > 0) process.kill(pid, "SIGKILL");
  } catch {
    // The trial started none, or it has ended.
  }
}

/**
 * @param {import("./plan.mjs").Measurement} measurement
 * @param {import("./plan.mjs").Trial} trial
 * @returns {Promise<Record<string, number>>}
 */
function run({ runtime = process.execPath, script }, { input }) {
  return withDirectory(async (agentDir) => {
    const options = { env: { ...process.env, ATOMIC_CODING_AGENT_DIR: agentDir }, timeout: TRIAL_LIMIT_MS };
    try {
      return JSON.parse((await promisify(execFile)(runtime, [beside(script), JSON.stringify(input)], options)).stdout);
    } finally {
      endBroker(agentDir);
    }
  });
}

const options = parseOptions();
if (process.platform !== "linux") refuse("The figures come from /proc.");
const preset = options.quick ? QUICK : FULL;
const effort = { ...preset, rounds: Number(options.rounds ?? preset.rounds) };
if (!Number.isInteger(effort.rounds) || effort.rounds < 1) refuse("--rounds takes a whole number, 1 or more.");
const everything = plan({
  effort,
  runtimes: options.runtime ?? [process.execPath, beside("../../node_modules/.bin/bun")].filter(existsSync),
  anchors: options.anchors,
  vsBroker: options["vs-broker"]?.trim().split(/\s+/),
  vsClient: options["vs-client"] && resolve(options["vs-client"]),
});
const measurements = options.only ? select(everything, options.only.split(",")) : everything;

const report = new Report();
for (let round = 0; round < effort.rounds; round++) {
  console.error(`Round ${round + 1} of ${effort.rounds}`);
  for (const measurement of measurements) {
    const { name, section, trials, repeats = 1 } = measurement;
    const turns = Array.from({ length: repeats }, () => (round % 2 ? trials.toReversed() : trials)).flat();
    for (const trial of turns) {
      await run(measurement, trial).then(
        (figures) => report.add(section, trial.column, figures),
        (error) => report.failures.push(`${section}, ${name}, ${trial.column}: ${error.message.trim()}`),
      );
    }
  }
}
console.log(options.json ? JSON.stringify(report) : String(report));
process.exitCode = report.failures.length > 0 ? 1 : 0;
