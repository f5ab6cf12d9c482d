// How to start each kind of server and pass messages through it. All carry the same JSON, and acknowledge each message.
import { once } from "node:events";
import { createServer } from "node:net";
import { join } from "node:path";
import { frame, readRecords, register, sessionRecord } from "./session.mjs";

/**
 * @typedef {import("./server.mjs").Server} Server
 * @typedef {import("./traffic.mjs").Traffic} Traffic
 * @typedef {object} Dialect
 * @property {string[]} args Added to the server's command.
 * @property {(server: Server, traffic: Traffic) => Promise<unknown>} subscribe Connects the recipient.
 * @property {(server: Server, traffic: Traffic) => Promise<import("./traffic.mjs").Post>} publish Connects the sender.
 */

const RECIPIENT = "recipient";
const UUID_LENGTH = 36;
const CRLF = Buffer.from("\r\n");

/**
 * @param {import("node:net").Socket} socket
 * @param {Traffic} traffic
 * @param {(message: Buffer) => Buffer[]} wrap
 * @returns {import("./traffic.mjs").Post}
 */
export function poster(socket, traffic, wrap) {
  const rest = Buffer.from(`","timestamp":${Date.now()},"content":${JSON.stringify({ text: traffic.text })}}`);
  /** @param {number} number */
  const message = (number) => Buffer.concat([Buffer.from(`{"id":"${String(number).padStart(UUID_LENGTH, "0")}`), rest]);
  return (numbers) => socket.write(Buffer.concat(numbers.flatMap((number) => wrap(message(number)))));
}

/** @param {Traffic} traffic @param {import("intercom-native").Message} message */
const arrive = (traffic, { id, content }) => traffic.arrive(Number(id), content.text);

/**
 * Reads a protocol of lines, some of which announce a message of so many bytes.
 * @param {import("node:net").Socket} socket
 * @param {Traffic} traffic
 * @param {(line: string) => number | undefined} onLine Returns that size.
 */
function readLines(socket, traffic, onLine) {
  readRecords(socket, (bytes) => {
    const lineEnd = bytes.indexOf(CRLF);
    if (lineEnd < 0) return bytes.length + 1;
    const line = bytes.toString("latin1", 0, lineEnd);
    if (line.startsWith("-")) throw new Error(line);
    const [start, size] = [lineEnd + CRLF.length, onLine(line)];
    if (size === undefined) return start;
    const end = start + size + CRLF.length;
    if (end <= bytes.length) arrive(traffic, JSON.parse(bytes.toString("utf8", start, start + size)));
    return end;
  });
}

const SEND_HEAD = Buffer.from(`{"type":"send","to":"${RECIPIENT}","message":`);
const SEND_TAIL = Buffer.from("}");

/** @param {Buffer} message */
export const sendFrame = (message) => [frame(SEND_HEAD, message, SEND_TAIL)];

/** @param {string} dir @returns {Promise<Dialect>} */
async function intercom(dir) {
  return {
    args: [],
    subscribe: (server, traffic) =>
      register(server, dir, sessionRecord(RECIPIENT), ({ message }) => message && arrive(traffic, message)),
    async publish(server, traffic) {
      const socket = await register(server, dir, sessionRecord("sender"), ({ type, messageId, reason }) => {
        if (type !== "delivered") throw new Error(`${type}: ${reason}`);
        traffic.acknowledge(Number(messageId));
      });
      return poster(socket, traffic, sendFrame);
    },
  };
}

/** @param {string} dir @returns {Promise<Dialect>} */
async function redis(dir) {
  const path = join(dir, "redis.sock");
  const channel = `$${RECIPIENT.length}\r\n${RECIPIENT}\r\n`;
  return {
    args: ["--port", "0", "--unixsocket", path, "--save", "", "--dir", dir],
    async subscribe(server, traffic) {
      const socket = await server.dial({ path });
      socket.write(`SUBSCRIBE ${RECIPIENT}\r\n`);
      // The strings before a message are too short to be taken for one.
      readLines(socket, traffic, (line) => (/^\$\d{3}/.test(line) ? Number(line.slice(1)) : undefined));
      await once(socket, "data");
    },
    async publish(server, traffic) {
      const socket = await server.dial({ path });
      readLines(socket, traffic, () => void traffic.acknowledge());
      /** @param {Buffer} message */
      const head = (message) => Buffer.from(`*3\r\n$7\r\nPUBLISH\r\n${channel}$${message.length}\r\n`);
      return poster(socket, traffic, (message) => [head(message), message, CRLF]);
    },
  };
}

export async function freePort() {
  const listener = createServer().listen(0, "127.0.0.1");
  await once(listener, "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (listener.address());
  await once(listener.close(), "close");
  return port;
}

/** @returns {Promise<Dialect>} */
async function nats() {
  const address = { host: "127.0.0.1", port: await freePort() };
  /** @param {Server} server @param {Traffic} traffic @param {string} greeting */
  async function open(server, traffic, greeting) {
    const socket = await server.dial(address);
    let isReady = false;
    readLines(socket, traffic, (line) => {
      if (line.startsWith("MSG ")) return Number(line.slice(line.lastIndexOf(" ")));
      if (line === "+OK" && isReady) traffic.acknowledge();
      if (line === "PING") socket.write("PONG\r\n");
      isReady ||= line === "PONG";
      return undefined;
    });
    socket.write(`${greeting}\r\nPING\r\n`);
    while (!isReady) await once(socket, "data");
    return socket;
  }
  return {
    args: ["--addr", address.host, "--port", String(address.port)],
    subscribe: (server, traffic) => open(server, traffic, `CONNECT {"verbose":false}\r\nSUB ${RECIPIENT} 1`),
    async publish(server, traffic) {
      const socket = await open(server, traffic, 'CONNECT {"verbose":true}');
      const head = (/** @type {Buffer} */ message) => Buffer.from(`PUB ${RECIPIENT} ${message.length}\r\n`);
      return poster(socket, traffic, (message) => [head(message), message, CRLF]);
    },
  };
}

export const DIALECTS = { intercom, nats, redis };
