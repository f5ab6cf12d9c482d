// Makes sure of the programs that the tests of links need. Run by itself, it installs Debian's packages of missing ones.
import { spawnSync } from "node:child_process";
import { accessSync, constants, realpathSync } from "node:fs";
import { delimiter, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

/** Each has a package of the same name, in Debian and in Homebrew. */
const PROGRAMS = ["nats-server", "openssl"];
/** Debian puts nats-server here, which is on root's PATH only. */
const SYSTEM_DIR = "/usr/sbin";

/** @param {string} path */
function isExecutable(path) {
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

/** @param {string} name */
export function findProgram(name) {
  // This chooses another version for the tests and the benchmarks.
  if (name === "nats-server" && process.env.TEST_NATS_SERVER) return resolve(process.env.TEST_NATS_SERVER);
  const dirs = [...(process.env.PATH ?? "").split(delimiter).filter(Boolean), SYSTEM_DIR];
  return dirs.map((dir) => join(dir, process.platform === "win32" ? `${name}.exe` : name)).find(isExecutable);
}

const missing = () => PROGRAMS.filter((name) => !findProgram(name));

/** @param {string[]} args */
function aptGet(...args) {
  const command = ["DEBIAN_FRONTEND=noninteractive", "apt-get", ...args];
  const [program, words] = process.getuid?.() === 0 ? ["env", command] : ["sudo", ["env", ...command]];
  const { error } = spawnSync(program, words, { stdio: "inherit" });
  if (error) console.error(`Cannot run ${program}: ${error.message}`);
}

function installMissing() {
  if (missing().length > 0 && findProgram("apt-get")) {
    console.error(`Installing ${missing().join(" and ")} for the tests, with apt-get.`);
    // One broken source fails the update, and the install may work all the same.
    aptGet("update");
    aptGet("install", "--yes", "--no-install-recommends", ...missing());
  }
  const names = missing();
  if (names.length === 0) return;
  console.error(`The tests need ${names.join(" and ")} on the PATH. Install with one of these, and run them again:
  sudo apt-get install ${names.join(" ")}
  brew install ${names.join(" ")}`);
  if (names.includes("nats-server")) {
    console.error("Or take nats-server 2.9 or later from https://github.com/nats-io/nats-server/releases");
  }
  process.exitCode = 1;
}

if (process.argv[1] && realpathSync(process.argv[1]) === fileURLToPath(import.meta.url)) installMissing();
