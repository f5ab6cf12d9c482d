// One trial of getting a text to every other session of a group: by a send to `*`, or by a send to each.
// All sessions are our clients, which acknowledge what they read, and they share this process.
import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "intercom-native";
import { brokerCpuMeter, mustBeDelivered } from "./clients.mjs";
import { KiB, rounded } from "./numbers.mjs";
import { prose, Traffic } from "./traffic.mjs";

const DIGITS = 10;
/** A client acknowledges after 50 ms. Without this pause, one ack would serve for several texts. */
const ACKS_MS = 120;
/** The broker stores the states of messages that were read at once every 5 s. */
const STORE_MS = 5500;
const SETTLE_MS = 500;

/** @type {import("./plan.mjs").BroadcastTrial} */
const { effort, sessions, window } = JSON.parse(process.argv[2] ?? "");
const body = prose(KiB - DIGITS);

const recipients = Array.from({ length: sessions }, (_, nth) => ({ name: `agent-${nth}`, traffic: new Traffic(body) }));
const sender = await connect({ name: "sender" });
const clients = [sender];
for (const { name, traffic } of recipients) {
  const client = await connect({ name });
  client.on("message", (_, { content: { text } }) => traffic.arrive(Number(text.slice(0, DIGITS)), text.slice(DIGITS)));
  clients.push(client);
}

/** @param {string} text */
async function broadcast(text) {
  const { recipients: results = [] } = await sender.send("*", { text });
  if (results.length !== sessions) throw new Error(`The broadcast went to ${results.length} sessions`);
  results.forEach(mustBeDelivered);
}

/** @param {string} text @param {number} lanes */
function sendToEach(text, lanes) {
  const left = recipients.values();
  const lane = async () => {
    for (const { name } of left) mustBeDelivered(await sender.send(name, { text }));
  };
  return Promise.all(Array.from({ length: lanes }, lane));
}

// Each answer comes behind the news of all those joins, which is no part of the cost.
for (const client of clients) await client.claims();
await sleep(SETTLE_MS);
const cpuMicros = brokerCpuMeter();
const millisEach = () => cpuMicros() / 1000 / effort.broadcasts;
for (let number = 0; number < effort.broadcasts; number++) {
  const text = String(number).padStart(DIGITS) + body;
  await (window ? sendToEach(text, window) : broadcast(text));
  await Promise.all(recipients.map(({ traffic }) => traffic.arrived(number + 1)));
  await sleep(ACKS_MS);
}
const acknowledged = millisEach();
await sleep(STORE_MS);
console.log(
  JSON.stringify({
    [`${rounded(sessions)} sessions, until all have acknowledged`]: acknowledged,
    [`${rounded(sessions)} sessions, until their states are stored`]: millisEach(),
  }),
);
process.exit();
