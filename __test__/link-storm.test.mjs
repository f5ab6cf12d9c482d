import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect } from "vitest";
import { eventually } from "./support/assertions.mjs";
import { RELEASED, startCluster, startLink, startNats } from "./support/nats.mjs";
import { test } from "./support/sandbox.mjs";

const MESSAGES = Number(process.env.STORM_MESSAGES ?? 10_000);
const IN_FLIGHT = 64;
const PAUSE_MS = 50;
/** How many are delivered between two kills, and how many are held in an outage. */
const SHARE = Math.ceil(MESSAGES / 12);
const LIMIT = { timeout: 120_000 + MESSAGES };

/** Sends numbered messages, each number once, and keeps what became of them. */
class Storm {
  /** By number: `delivered`, `held`, or the code of the refusal. */
  outcomes = [];
  counts = { delivered: 0, held: 0 };
  arrivals = [];
  #isRefused = false;
  #isOver = false;
  #senders;

  constructor(sandbox, sender, recipient, target) {
    recipient.on("message", (_, { content }) => this.arrivals.push(Number(content.text)));
    sandbox.defer(() => {
      this.#isOver = true;
    });
    this.#senders = Array.from({ length: IN_FLIGHT }, async (_, lane) => {
      while (!this.#isOver) {
        // While sends are refused, one lane alone tries now and then.
        if (this.#isRefused) await sleep(PAUSE_MS);
        if (!this.#isRefused || lane === 0) await this.#send(sender, target);
      }
    });
  }

  async #send(sender, target) {
    const number = this.outcomes.push("pending") - 1;
    const outcome = await sender.send(target, { text: String(number) }).then(
      ({ delivered, queued, code }) => (delivered ? "delivered" : queued ? "held" : code),
      (error) => `rejected: ${error.message}`,
    );
    this.outcomes[number] = outcome;
    this.counts[outcome] = (this.counts[outcome] ?? 0) + 1;
    this.#isRefused = !isAccepted(outcome);
  }

  get accepted() {
    return this.counts.delivered + this.counts.held;
  }

  /** Waits until `count` more sends have had this outcome. */
  sees(outcome, count = 1) {
    const soFar = () => this.counts[outcome] ?? 0;
    const goal = soFar() + count;
    return eventually(() =>
      expect(soFar(), `${outcome} in ${JSON.stringify(this.counts)}`).toBeGreaterThanOrEqual(goal),
    );
  }

  async finish() {
    while (this.accepted < MESSAGES) await this.sees("delivered", Math.min(SHARE, MESSAGES - this.accepted));
    this.#isOver = true;
    await Promise.all(this.#senders);
  }
}

const isAccepted = (outcome) => outcome === "delivered" || outcome === "held";

/** Links two machines, each through its own URL at first, and starts a storm from `a` to `b`. */
async function startStorm(sandbox, executables, url, firstUrls = [url, url]) {
  const [a, b] = await Promise.all(
    ["a", "b"].map(async (name, index) => {
      const home = sandbox.another();
      await home.startBroker();
      const client = await home.connect("agent");
      const options = { executable: executables[index] };
      let link = await startLink(home, firstUrls[index], name, options);
      return {
        client,
        killBroker: () => home.replaceBroker(),
        /** Kills the link, and starts the next once `outage` is over. */
        async killLink(outage) {
          expect(link.kill("SIGKILL"), link.printed.stderr).toBe(true);
          await link.exited;
          await outage?.();
          link = await startLink(home, url, name, options);
        },
      };
    }),
  );
  await eventually(async () => expect((await a.client.listSessions()).map(({ name }) => name)).toContain("agent@b"));
  return { a, b, storm: new Storm(sandbox, a.client, b.client, "agent@b") };
}

/** Runs each fault with messages in full flow, and then checks every outcome against what arrived. */
async function weather({ a, storm }, faults) {
  for (const fault of faults) {
    await storm.sees("delivered", SHARE);
    await fault();
  }
  await storm.sees("delivered", SHARE);
  await storm.finish();

  const { outcomes, arrivals, counts } = storm;
  const last = outcomes.findLastIndex(isAccepted);
  await eventually(() => expect(arrivals.includes(last), `message ${last} arrived`).toBe(true));

  const arrived = new Set();
  const repeated = arrivals.filter((number) => arrived.has(number) || !arrived.add(number));
  const promised = arrivals.filter((number) => isAccepted(outcomes[number]));
  const describe = (numbers) => numbers.map((number) => `${number} ${outcomes[number]}`);
  expect({
    lost: describe([...outcomes.keys()].filter((number) => isAccepted(outcomes[number]) && !arrived.has(number))),
    repeated: describe(repeated),
    reordered: describe(promised.filter((number, index) => number < promised[index - 1])),
    refusedYetArrived: describe(arrivals.filter((number) => !/^(delivered|held|UNCONFIRMED)$/.test(outcomes[number]))),
    notices: await a.client.takeTexts(),
  }).toEqual({ lost: [], repeated: [], reordered: [], refusedYetArrived: [], notices: [] });
  expect(["delivered", "held", "UNREACHABLE", "UNCONFIRMED"]).toEqual(expect.arrayContaining(Object.keys(counts)));
  expect(counts.held).toBeGreaterThanOrEqual(SHARE);
  expect(storm.accepted).toBeGreaterThan(outcomes.length / 2);
}

/** The kills of each link and each broker. */
function machineFaults({ a, b, storm }) {
  return [
    () => a.killLink(() => storm.sees("UNREACHABLE")),
    async () => {
      await b.killLink(() => storm.sees("held", SHARE));
      // Once more, as it takes in what was held.
      await b.killLink();
    },
    a.killBroker,
    b.killBroker,
  ];
}

const MIXED = [
  { links: "from a released link", executables: [RELEASED, undefined] },
  { links: "to a released link", executables: [undefined, RELEASED] },
];

describe.for(RELEASED ? MIXED : [{ links: "between two links", executables: [] }])("$links", ({ executables }) => {
  test(
    `${MESSAGES} messages cross once and in order while the server, each link and each broker are killed`,
    LIMIT,
    async ({ sandbox }) => {
      const server = await startNats(sandbox);
      const world = await startStorm(sandbox, executables, server.url);
      const { b, storm } = world;
      await weather(world, [
        () => server.restart(),
        ...machineFaults(world),
        // What is held outlives the server.
        () => b.killLink(() => storm.sees("held", SHARE).then(() => server.restart())),
      ]);
    },
  );

  test(
    `${MESSAGES} messages cross a cluster once and in order while a node, each link and each broker are killed`,
    LIMIT,
    async ({ sandbox }) => {
      const { nodes, url } = await startCluster(sandbox);
      // The sender's link starts on the node that dies, and knows of the others only from it.
      const world = await startStorm(sandbox, executables, url, [nodes[0].url, nodes[1].url]);
      const { b, storm } = world;
      await weather(world, [
        // The node stays down. It dies with messages held, and with more on their way into the stream.
        () => b.killLink(() => storm.sees("held", SHARE).then(() => nodes[0].kill())),
        ...machineFaults(world),
      ]);
    },
  );
});
