// One trial of calls that look at claims, one call at a time, while other sessions hold so many in the same project.
import { connect } from "intercom-native";
import { brokerCpuMeter } from "./clients.mjs";
import { median } from "./numbers.mjs";

const HOLDERS = 20;
/** The project has this many files, of which the claimed ones are evenly spread. */
const FILES = 10_000;
const FILES_PER_MODULE = 10;
const FILES_PER_PACKAGE = 200;
/** Every tenth claim is a glob in its module. These few reach through the whole project. */
const GLOB_EVERY = 10;
const WIDE_GLOBS = ["**/*.snap", "packages/*/package.json", "packages/*/migrations/**"];
/** It has no factor in common with any count here, so the calls go all over the project. */
const STRIDE = 7919;

/** @type {import("./plan.mjs").ClaimsTrial} */
const { effort, held } = JSON.parse(process.argv[2] ?? "");
const cwd = `${process.env.ATOMIC_CODING_AGENT_DIR}/shop`;

/** @param {number} file */
function moduleOf(file) {
  const nth = file % FILES;
  return `packages/package-${Math.floor(nth / FILES_PER_PACKAGE)}/src/module-${Math.floor(nth / FILES_PER_MODULE)}`;
}

const paths = Array.from({ length: held }, (_, nth) => {
  const file = Math.floor((nth * FILES) / held);
  return WIDE_GLOBS[nth] ?? `${moduleOf(file)}/${nth % GLOB_EVERY === 0 ? "*.test.ts" : `file-${file}.ts`}`;
});
const claimedFiles = paths.filter((path) => !path.includes("*"));

// The wide globs could name one file, so one session has them all.
const owner = await connect({ name: "owner" });
for (const path of WIDE_GLOBS) await owner.claim(path, { cwd, reason: "Upgrading the dependencies" });
const unclaimed = paths.slice(WIDE_GLOBS.length).values();
await Promise.all(
  Array.from({ length: HOLDERS }, async (_, nth) => {
    const holder = await connect({ name: `holder-${nth}` });
    for (const path of unclaimed) await holder.claim(path, { cwd, reason: "Renaming the cart's types" });
  }),
);
const editor = await connect({ name: "editor" });
if ((await editor.claims()).length !== held) throw new Error(`Not all of ${held} claims are held`);

/** @param {string} path */
async function mustBeClaimed(path) {
  const refusal = await editor.checkClaims(path, { cwd }).catch((error) => error);
  if (refusal?.code !== "CLAIMED") throw refusal ?? new Error(`${path} is not claimed`);
}

/** @param {string} path */
async function claimAndRelease(path) {
  const { id } = await editor.claim(path, { cwd });
  if (!(await editor.release(id)).includes(id)) throw new Error(`${path} was not released`);
}

/** @type {Record<string, (nth: number) => Promise<void>>} */
const CALLS = {
  "Check a free file": (nth) => editor.checkClaims(`${moduleOf(nth)}/index.ts`, { cwd }),
  "Check a claimed file": (nth) => mustBeClaimed(claimedFiles[nth % claimedFiles.length] ?? ""),
  "Claim and release a file": (nth) => claimAndRelease(`${moduleOf(nth)}/index.ts`),
  "Claim and release a glob in a module": (nth) => claimAndRelease(`${moduleOf(nth)}/*.css`),
  "Claim and release a glob over all modules": () => claimAndRelease("packages/*/src/**/*.css"),
};

/** @param {(nth: number) => Promise<void>} call @param {number} ms */
async function repeat(call, ms) {
  const deadline = performance.now() + ms;
  const cpuMicros = brokerCpuMeter();
  const micros = [];
  do {
    const startedAt = performance.now();
    await call(micros.length * STRIDE);
    micros.push(1000 * (performance.now() - startedAt));
  } while (performance.now() < deadline);
  return { cpu: cpuMicros() / micros.length, time: median(micros) };
}

/** @type {Record<string, number>} */
const figures = {};
for (const [name, call] of Object.entries(CALLS)) {
  await repeat(call, effort.warmUpMs);
  const { cpu, time } = await repeat(call, effort.measureMs);
  figures[`${name}, broker's CPU`] = cpu;
  figures[`${name}, call to result`] = time;
}
console.log(JSON.stringify(figures));
process.exit();
