import { once } from "node:events";
import { mkdirSync } from "node:fs";
import { connect, createServer } from "node:net";
import { registration } from "./records.mjs";

export function header(length) {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32BE(length);
  return bytes;
}

/** One frame. A string is taken as the payload itself. */
export function encode(frame) {
  const payload = Buffer.from(typeof frame === "string" ? frame : JSON.stringify(frame));
  return Buffer.concat([header(payload.length), payload]);
}

/** Either end of a connection, spoken to in frames. It reads only while `next()` is awaited. */
class Wire {
  #wake = () => {};

  constructor(socket) {
    this.socket = socket;
    for (const event of ["readable", "end", "error", "close"]) socket.on(event, () => this.#wake());
  }

  /** Sends the frames in one write. */
  write(...frames) {
    this.socket.write(Buffer.concat(frames.map(encode)));
  }

  /** The next frame, or `null` once the other side has stopped sending. */
  async next() {
    const length = await this.#read(4);
    const payload = length && (await this.#read(length.readUInt32BE()));
    return payload && JSON.parse(payload);
  }

  async #read(length) {
    const { socket } = this;
    for (;;) {
      const bytes = socket.read(length);
      if (bytes) return bytes.length === length ? bytes : null;
      if (socket.readableEnded || socket.destroyed) return null;
      await new Promise((resolve) => {
        this.#wake = resolve;
      });
    }
  }
}

/** Connects to the sandbox's broker without the client. */
export async function dial(sandbox) {
  const socket = connect(sandbox.socketPath);
  sandbox.defer(() => socket.destroy());
  await once(socket, "connect");
  return new Wire(socket);
}

/** Registers a session without the client. */
export async function dialAs(sandbox, name) {
  const wire = await dial(sandbox);
  wire.write({ type: "register", session: registration(name) });
  await wire.next();
  return wire;
}

/** Listens in a broker's place and leaves every answer, and every close, to the test. */
export async function mockBroker(sandbox) {
  const server = createServer({ allowHalfOpen: true }, (socket) => sandbox.defer(() => socket.destroy()));
  sandbox.defer(() => server.close());
  mkdirSync(sandbox.intercomDir, { recursive: true });
  await once(server.listen(sandbox.socketPath), "listening");

  const accept = async () => new Wire((await once(server, "connection"))[0]);
  /** Starts `client.connect` and reads its first frame. */
  const begin = async (client = sandbox.client(), ...rest) => {
    sandbox.enter();
    const connecting = client.connect(registration("alice"), ...rest);
    const wire = await accept();
    return { client, connecting, wire, register: await wire.next() };
  };
  /** A client that is registered as `alice-id`, with the supervisor `boss-id`. */
  const establish = async (...args) => {
    const link = await begin(...args);
    link.wire.write({ type: "registered", sessionId: "alice-id", supervisorSessionId: "boss-id" });
    await link.connecting;
    return link;
  };
  return { accept, begin, establish };
}
