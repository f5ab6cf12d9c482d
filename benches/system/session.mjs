// Sessions that speak raw frames, as a client from before this package does.
import { join } from "node:path";

/**
 * @typedef {object} Frame
 * @property {string} type
 * @property {string} [messageId]
 * @property {string} [reason]
 * @property {import("intercom-native").Message} [message]
 */

/** @param {string} name @param {string} [group] */
export function sessionRecord(name, group = "default") {
  const now = Date.now();
  return { name, group, cwd: "/project", model: "bench", pid: process.pid, startedAt: now, lastActivity: now };
}

/** @param {Buffer[]} parts */
export function frame(...parts) {
  const bytes = Buffer.concat([Buffer.alloc(4), ...parts]);
  bytes.writeUInt32BE(bytes.length - 4);
  return bytes;
}

/**
 * Hands `take` the unread bytes whenever there are as many as it last asked for.
 * @param {import("node:net").Socket} socket
 * @param {(bytes: Buffer) => number} take Returns the size of the first record, and handles it if it is all there.
 */
export function readRecords(socket, take) {
  /** @type {Buffer[]} */
  let chunks = [];
  let missing = 0;
  socket.on("data", (chunk) => {
    chunks.push(chunk);
    missing -= chunk.length;
    if (missing > 0) return;
    let unread = chunks.length === 1 ? chunk : Buffer.concat(chunks);
    while (unread.length > 0) {
      const size = take(unread);
      missing = size - unread.length;
      if (missing > 0) break;
      unread = unread.subarray(size);
    }
    chunks = unread.length > 0 ? [unread] : [];
  });
}

/**
 * Registers, and then passes every frame to `onFrame`. Without that, what comes is read and dropped.
 * @param {import("./server.mjs").Server} broker
 * @param {string} agentDir
 * @param {ReturnType<typeof sessionRecord>} session
 * @param {(frame: Frame) => void} [onFrame]
 * @returns {Promise<import("node:net").Socket>}
 */
export async function register(broker, agentDir, session, onFrame) {
  const socket = await broker.dial({ path: join(agentDir, "intercom", "broker.sock") });
  socket.write(frame(Buffer.from(JSON.stringify({ type: "register", session }))));
  return new Promise((resolve, reject) => {
    socket.on("error", reject).on("close", () => reject(new Error(`The broker did not register ${session.name}`)));
    readRecords(socket, (bytes) => {
      const size = 4 + (bytes.length < 4 ? 0 : bytes.readUInt32BE());
      if (bytes.length < size) return size;
      /** @type {Frame} */
      const received = JSON.parse(bytes.toString("utf8", 4, size));
      if (received.type === "registered") {
        if (!onFrame) socket.removeAllListeners("data");
        resolve(socket);
      } else onFrame?.(received);
      return size;
    });
  });
}
