// One trial of the queue at one size. If its operations are linear in total, the figures are the same at every size.
import { equal } from "node:assert/strict";
import { InboundIdleQueue } from "intercom-native";
import { median } from "./numbers.mjs";
import { sessionRecord } from "./session.mjs";

const RUN = "run";
const ENTRIES_PER_CHILD = 10;
const SMALL_CLAIMS = 20;
/** A prime, so that steps of it visit every entry once. */
const STRIDE = 7919;

/** @type {import("./plan.mjs").QueueTrial} */
const { size, effort } = JSON.parse(process.argv[2] ?? "");

const children = Array.from({ length: size / ENTRIES_PER_CHILD }, (_, nth) => `child-${nth}`);
const entries = Array.from({ length: size }, (_, nth) => {
  const name = `child-${nth % children.length}`;
  const message = { id: `${nth}`, timestamp: nth, source: { subagentRunId: RUN }, content: { text: "Done" } };
  return { from: { ...sessionRecord(name), id: `id-of-${name}` }, message, bodyText: "Done" };
});
const scattered = entries.flatMap((_, nth) => entries[(nth * STRIDE) % size] ?? []);

/** @type {Map<string, number[]>} */
const samples = new Map();

/**
 * @template T
 * @param {string} figure @param {number} count @param {() => T} work
 */
function time(figure, count, work) {
  const startedAt = performance.now();
  const result = work();
  const micros = (1000 * (performance.now() - startedAt)) / count;
  samples.set(figure, [...(samples.get(figure) ?? []), micros]);
  return result;
}

function pass() {
  const queue = new InboundIdleQueue();
  const fill = () => {
    for (const entry of entries) queue.enqueue(entry);
  };
  time("enqueue", size, fill);
  const hasAll = time("has", size, () => scattered.every((entry) => queue.has(entry)));
  const claim = time("Claim all, per entry", size, () => queue.claimOrdinarySourceTargets(RUN, children));
  equal(claim.entries.length, size);
  time("Roll back all, per entry", size, () => claim.rollbackFrom(0));
  const claims = time(`Claim ${ENTRIES_PER_CHILD}, per call`, SMALL_CLAIMS, () =>
    children.slice(0, SMALL_CLAIMS).map((child) => queue.claimOrdinarySourceTargets(RUN, [child])),
  );
  equal(queue.size, size - SMALL_CLAIMS * ENTRIES_PER_CHILD);
  time(`Roll back ${ENTRIES_PER_CHILD}, per call`, SMALL_CLAIMS, () => claims.map((each) => each.rollbackFrom(0)));
  const drained = time("drain, per entry", size, () => queue.drain());
  const isInOrder = entries.every((entry, nth) => entry === drained[nth]);
  fill();
  const removedAll = time("remove, in scattered order", size, () => scattered.every((entry) => queue.remove(entry)));
  equal(hasAll && isInOrder && removedAll, true, "The queue lost an entry or changed the order");
}

const deadline = performance.now() + effort.measureMs;
do pass();
while (performance.now() < deadline);
console.log(JSON.stringify(Object.fromEntries([...samples].map(([figure, micros]) => [figure, median(micros)]))));
