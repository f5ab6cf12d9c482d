// Installs the tarballs in dist/ into a new project and does the main job there. Needs only Node and npm, on any system.
import { equal } from "node:assert/strict";
import { execSync } from "node:child_process";
import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { hostPlatform, ROOT } from "./platforms.mjs";

const { name, version } = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8"));
const cwd = mkdtempSync(join(tmpdir(), "intercom-"));
const env = { ...process.env, ATOMIC_CODING_AGENT_DIR: join(cwd, "agent") };
/** @param {string} command */
const run = (command) => execSync(command, { cwd, env, encoding: "utf8", timeout: 120_000 }).trim();

cpSync(join(ROOT, "__test__/fixtures/consumer"), cwd, { recursive: true });
writeFileSync(join(cwd, "package.json"), "{}");
const tarballs = [name, `${name}-${hostPlatform()}`].map((each) => `"${join(ROOT, "dist", `${each}-${version}.tgz`)}"`);
run(`npm install --offline --no-audit ${tarballs.join(" ")}`);

equal(run("npx --no-install intercom --version"), `intercom ${version}`);
for (const job of ["esm.mjs", "commonjs.cjs"]) equal(JSON.parse(run(`node ${job}`)).answer, "ping pong");
console.log(`The main job ran on ${hostPlatform()}.`);

// Windows cannot delete the executable until the idle broker has left.
rmSync(cwd, { recursive: true, maxRetries: 10, retryDelay: 500 });
