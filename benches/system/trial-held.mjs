// One trial of a broker that holds messages: a sender fills a mailbox, and its recipient returns and reads them.
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { poster, sendFrame } from "./dialects.mjs";
import { cpuMeter } from "./proc.mjs";
import { withDirectory, withServer } from "./server.mjs";
import { register, sessionRecord } from "./session.mjs";
import { prose, Traffic } from "./traffic.mjs";

/** The pace of the live trials, up to just under the default limit of a mailbox. */
const BATCH = 32;
const WINDOW = 2 * BATCH;
const MAILBOX = 30 * BATCH;
const SETTLE_MS = 30;

/** @type {import("./plan.mjs").HeldTrial} */
const { command, effort, bytes } = JSON.parse(process.argv[2] ?? "");

/** @param {import("./server.mjs").Server} broker @param {string} dir */
async function measure(broker, dir) {
  const traffic = new Traffic(prose(bytes));
  const sender = await register(broker, dir, sessionRecord("sender"), ({ type, messageId, reason }) => {
    if (type.startsWith("session_")) return;
    if (!reason?.includes("is held")) throw new Error(`${type}: ${reason}`);
    traffic.acknowledge(Number(messageId));
  });
  const post = poster(sender, traffic, sendFrame);

  async function visit() {
    const recipient = await register(broker, dir, sessionRecord("recipient"), ({ message }) => {
      if (message) traffic.arrive(Number(message.id), message.content.text);
    });
    await traffic.allArrived();
    await once(recipient.end(), "close");
    // What the broker still has to store of these deliveries is not the cost of holding the next messages.
    await sleep(SETTLE_MS);
  }

  /** @param {number} ms */
  async function cycles(ms) {
    const deadline = performance.now() + ms;
    const inAll = cpuMeter(broker.pid);
    let holding = 0;
    let count = 0;
    do {
      const toHold = cpuMeter(broker.pid);
      await traffic.fill(post, { window: WINDOW, batch: BATCH, count: MAILBOX });
      holding += toHold();
      count += MAILBOX;
      await visit();
    } while (performance.now() < deadline);
    return {
      [`CPU to hold a message, ${bytes} B, µs`]: holding / count,
      [`CPU to hold and later deliver it, ${bytes} B, µs`]: inAll() / count,
    };
  }

  await visit();
  await cycles(effort.warmUpMs);
  return cycles(effort.measureMs);
}

console.log(JSON.stringify(await withDirectory((dir) => withServer(command, dir, (broker) => measure(broker, dir)))));
