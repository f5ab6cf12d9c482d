// One trial of a client module, on the broker that it starts. The sender and the recipient share this process.
import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";
import { brokerCpuMeter, mustBeDelivered } from "./clients.mjs";
import { sessionRecord } from "./session.mjs";
import { prose, Traffic } from "./traffic.mjs";

const TEXT_BYTES = 200;
const DIGITS = 10;
const WINDOW = 64;
/** Just under the default limit of a mailbox. */
const MAILBOX = 15 * WINDOW;
const SETTLE_MS = 100;
/** The extension's default, which makes each client start its own broker. */
const BROKER_COMMAND = /** @type {const} */ (["npx", ["--no-install", "tsx"]]);

/** @type {import("./plan.mjs").ClientTrial} */
const { module, effort, spawnOnly } = JSON.parse(process.argv[2] ?? "");
/** @type {Pick<typeof import("intercom-native"), "IntercomClient" | "spawnBrokerIfNeeded">} */
const { IntercomClient, spawnBrokerIfNeeded } = createRequire(import.meta.url)(module);

/** @param {string} name */
async function connect(name) {
  await spawnBrokerIfNeeded(...BROKER_COMMAND);
  const client = new IntercomClient();
  await client.connect(sessionRecord(name));
  return client;
}

/**
 * Fills the mailbox of a session that is away, again and again. There is no figure if the broker holds no mail.
 * @param {import("intercom-native").IntercomClient} sender
 * @param {number} ms
 */
async function hold(sender, ms) {
  const text = prose(TEXT_BYTES);
  const deadline = performance.now() + ms;
  let micros = 0;
  let count = 0;
  for (;;) {
    const absent = await connect("absent");
    let unread = count > 0 ? MAILBOX : 0;
    absent.on("message", () => unread--);
    while (unread > 0) await sleep(10);
    await absent.disconnect();
    await sleep(SETTLE_MS);
    if (performance.now() > deadline && count > 0) return { "Its broker's CPU per held send, µs": micros / count };

    const cpuMicros = brokerCpuMeter();
    const lane = async () => {
      for (let sent = 0; sent < MAILBOX / WINDOW; sent++) {
        if (!(await sender.send("absent", { text })).queued) return false;
      }
      return true;
    };
    if ((await Promise.all(Array.from({ length: WINDOW }, lane))).includes(false)) return {};
    micros += cpuMicros();
    count += MAILBOX;
  }
}

async function spawnToConnected() {
  const startedAt = performance.now();
  const client = await connect("first");
  const ms = performance.now() - startedAt;
  await client.disconnect();
  return { "Spawn to connected, ms": ms };
}

async function exchange() {
  const [sender, recipient] = [await connect("sender"), await connect("recipient")];
  const traffic = new Traffic(prose(TEXT_BYTES - DIGITS));
  /** @param {number} number */
  const numbered = (number) => String(number).padStart(DIGITS) + traffic.text;
  /** @param {import("intercom-native").Message} message */
  const arrive = ({ content: { text } }) => traffic.arrive(Number(text.slice(0, DIGITS)), text.slice(DIGITS));

  recipient.on("message", (from, message) => {
    if (!message.expectsReply) arrive(message);
    else recipient.send(from.id, { text: message.content.text, replyTo: message.id }).then(mustBeDelivered);
  });
  sender.on("message", (_, reply) => {
    arrive(reply);
    traffic.acknowledge();
  });
  /** @type {import("./traffic.mjs").Post} */
  const send = ([number = 0]) =>
    sender.send("recipient", { text: numbered(number) }).then((result) => {
      mustBeDelivered(result);
      traffic.acknowledge(number);
    });
  /** @type {import("./traffic.mjs").Post} */
  const ask = ([number = 0]) =>
    sender.send("recipient", { text: numbered(number), expectsReply: true }).then(mustBeDelivered);

  /** @template T @param {(ms: number) => Promise<T>} measure */
  const warm = (measure) => measure(effort.warmUpMs).then(() => measure(effort.measureMs));
  /** @param {number} ms */
  async function pipeline(ms) {
    const cpuMicros = brokerCpuMeter();
    const { count, perSecond } = await traffic.flow(send, { window: WINDOW, batch: 1, ms });
    return { "Sends per second, 64 in flight": perSecond, "Its broker's CPU per send, µs": cpuMicros() / count };
  }
  const figures = {
    ...(await warm(pipeline)),
    "Ask to its reply, µs": await warm((ms) => traffic.roundTrip(ask, ms)),
    "Send to its result, µs": await warm((ms) => traffic.roundTrip(send, ms)),
    ...(await warm((ms) => hold(sender, ms))),
  };
  await Promise.all([sender.disconnect(), recipient.disconnect()]);
  return figures;
}

console.log(JSON.stringify(await (spawnOnly ? spawnToConnected() : exchange())));
process.exit();
