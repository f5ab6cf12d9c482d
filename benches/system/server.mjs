// Runs a server in a directory of its own, and reaches it as soon as it listens.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createConnection } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";

const START_LIMIT_MS = 10_000;
const RETRY_MS = 0.2;

// A signal would end the process without its exit listeners, which clean up.
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => process.exit(130));

/**
 * @typedef {object} Server
 * @property {number} pid
 * @property {number} spawnedAt
 * @property {(address: import("node:net").NetConnectOpts) => Promise<import("node:net").Socket>} dial
 */

/**
 * Blocks the event loop without using the CPU, and for less than a timer can.
 * @param {number} ms
 */
export function block(ms) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
}

/**
 * @template T
 * @param {(dir: string) => Promise<T>} use
 */
export async function withDirectory(use) {
  const dir = mkdtempSync(join(tmpdir(), "intercom-"));
  const remove = () => rmSync(dir, { recursive: true, force: true, maxRetries: 5 });
  process.once("exit", remove);
  try {
    return await use(dir);
  } finally {
    process.off("exit", remove);
    remove();
  }
}

/**
 * @template T
 * @param {string[]} command
 * @param {string} agentDir
 * @param {(server: Server) => Promise<T>} use
 */
export async function withServer([program = "", ...args], agentDir, use) {
  const env = { ...process.env, ATOMIC_CODING_AGENT_DIR: agentDir };
  const spawnedAt = performance.now();
  const child = spawn(program, args, { env, stdio: "ignore" });
  if (child.pid === undefined) throw (await once(child, "error"))[0];
  const exited = once(child, "exit");
  const kill = () => child.kill("SIGKILL");
  process.once("exit", kill);

  /** @type {Server["dial"]} */
  async function dial(address) {
    for (;;) {
      const socket = createConnection(address).setNoDelay();
      try {
        await once(socket, "connect");
        return socket;
      } catch (cause) {
        await new Promise(setImmediate);
        const ended = child.exitCode ?? child.signalCode;
        if (ended !== null) throw new Error(`${program} ended with ${ended}`, { cause });
        if (performance.now() - spawnedAt > START_LIMIT_MS) throw new Error(`${program} does not listen`, { cause });
        block(RETRY_MS);
      }
    }
  }

  try {
    return await use({ pid: child.pid, spawnedAt, dial });
  } finally {
    process.off("exit", kill);
    kill();
    await exited;
  }
}
