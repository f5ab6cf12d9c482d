// Installs the pinned hosts. They are large, so all checkouts share one copy.
import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";

const CACHE = join(process.env.XDG_CACHE_HOME ?? join(homedir(), ".cache"), "intercom-native/hosts");

// A sandbox changes HOME, so the place is settled once and handed down to test workers.
process.env.HOSTS_DIR ??= CACHE;
const DIR = process.env.HOSTS_DIR;

export const HOSTS_BIN = join(DIR, "node_modules/.bin");

/** Does nothing when the pinned versions are there already. Also vitest's `globalSetup`. */
export default function installHosts() {
  if (spawnSync("tmux", ["-V"]).error) {
    throw new Error(
      "The hosts run in tmux, which is not on PATH. Install it: `apt install tmux`, `brew install tmux`.",
    );
  }
  const manifest = readFileSync(new URL("../package.json", import.meta.url), "utf8");
  const stamp = join(DIR, "installed.json");
  if (existsSync(stamp) && readFileSync(stamp, "utf8") === manifest) return;

  console.error(`Installing the agent hosts into ${DIR}`);
  mkdirSync(DIR, { recursive: true });
  rmSync(stamp, { force: true });
  writeFileSync(join(DIR, "package.json"), manifest);
  const args = ["install", "--prefix", DIR, "--no-package-lock", "--no-audit", "--no-fund"];
  // `npm run` exports this project's settings, which are not meant for that directory.
  const env = Object.fromEntries(
    Object.entries(process.env).filter(([name]) => !/^npm_(package|config_local)_/.test(name)),
  );
  const { status, error } = spawnSync("npm", args, { cwd: DIR, env, stdio: ["ignore", 2, 2] });
  if (status !== 0) throw new Error(`npm could not install the hosts into ${DIR}`, { cause: error });
  writeFileSync(stamp, manifest);
}
