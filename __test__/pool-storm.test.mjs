import { createHash } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { eventually } from "./support/assertions.mjs";
import { gate, lines, listed, quote, start } from "./support/cli.mjs";
import { numbered } from "./support/records.mjs";
import { IS_WINDOWS, test } from "./support/sandbox.mjs";

const JOBS = Number(process.env.STORM_JOBS ?? 5000);
const KILLS = Number(process.env.STORM_KILLS ?? 40);
const SEED = process.env.STORM_SEED ?? "1";
const POOL = "builders";
const WORKERS = 8;
const TRIES = 3;
/** The most jobs that are sent at once. A mailbox holds 1,000. */
const MAX_SHARE = 400;
/** A job that never ends. Each worker that takes it is killed, so it must fail. */
const STUCK = "stuck";
/** Who is killed together, round after round. */
const VICTIMS = [["worker"], ["broker"], ["broker", "worker"], ["worker", "worker"]];

/** Returns a function that gives whole numbers below its argument, the same ones for the same seed. */
function seeded(seed) {
  let drawn = 0;
  return (bound) => createHash("sha256").update(`${seed} ${drawn++}`).digest().readUInt32BE() % bound;
}

/** The kills that the stuck job leaves over, and as many calm rounds as keep the shares small. */
function planRounds() {
  const rounds = [];
  for (let kills = TRIES; kills < KILLS; kills += rounds.at(-1).length) {
    rounds.push(VICTIMS[rounds.length % VICTIMS.length].slice(0, KILLS - kills));
  }
  while (rounds.length * MAX_SHARE < JOBS) rounds.push([]);
  return rounds;
}

/** The pool's processes. Each notes a job before it does it, and answers with the job as it came. */
class Workers {
  #sandbox;
  #log;
  #started = 0;
  alive = [];
  killed = new Set();
  /** What the workers that were not killed said as they ended. */
  lost = [];

  constructor(sandbox) {
    this.#sandbox = sandbox;
    this.#log = join(sandbox.home, "runs");
    writeFileSync(this.#log, "");
  }

  /** Starts those that are missing, and waits until all are in the pool. */
  async fill() {
    while (this.alive.length < WORKERS) this.#start(`worker-${this.#started++}`);
    await eventually(async () => {
      expect(this.lost).toEqual([]);
      const row = (await listed(this.#sandbox)).find(({ name }) => name === POOL);
      expect(row?.pool.members).toHaveLength(WORKERS);
    });
  }

  kill(name) {
    const [{ child }] = this.alive.splice(
      this.alive.findIndex((worker) => worker.name === name),
      1,
    );
    this.killed.add(name);
    child.kill("SIGKILL");
    return child.exited;
  }

  /** Each time that a job was begun: its message, with the `worker`. */
  runs() {
    return lines(readFileSync(this.#log, "utf8")).map((line) => JSON.parse(line));
  }

  #start(name) {
    const command = `
      read -r job
      printf '{"worker":"${name}",%s\\n' "\${job#?}" >> ${quote(this.#log)}
      case $job in *'"text":"${STUCK}"'*) ${gate(this.#sandbox).command};; esac
      printf %s "$job"`;
    const child = start(this.#sandbox, ["listen", "--as", POOL, "--pool", "--json", "--exec", command]);
    child.exited.then(({ stderr }) => this.killed.has(name) || this.lost.push(stderr));
    this.alive.push({ name, child });
  }
}

/** Asks, and resolves with how the job ended for its asker. */
function ask(planner, text) {
  return planner.ask(POOL, { text }).then(
    (reply) => ({ text, id: reply.replyTo, state: "answered", answer: JSON.parse(reply.content.text) }),
    ({ reply, code, message }) => ({ text, id: reply?.replyTo, state: "failed", code, message }),
  );
}

test.skipIf(IS_WINDOWS)(
  `each of ${JOBS} jobs is answered or fails while ${WORKERS} workers and the broker are killed ${KILLS} times`,
  { timeout: 90_000 + KILLS * 10_000 + JOBS * 40 },
  async ({ sandbox, connect }) => {
    const random = seeded(SEED);
    const planner = await connect("planner");
    const workers = new Workers(sandbox);
    const ended = [];
    const send = (text) => ask(planner, text).then((job) => ended.push(job));
    /** Waits for as long as jobs keep ending. */
    async function awaitEnded(count) {
      while (ended.length < count) {
        const before = ended.length;
        await eventually(() => expect(ended.length, "jobs that have ended").toBeGreaterThan(before));
      }
    }
    /** The broker remembers only the latest messages, so it is asked after each round. */
    async function noteStatuses() {
      for (const job of ended.filter((job) => !job.status)) {
        job.status = await planner.status(job.id).catch(({ message }) => ({ state: message }));
      }
    }
    async function killWhoeverIsStuck() {
      for (let tries = 0; tries < TRIES; tries++) {
        const { worker } = await eventually(() => {
          const run = workers.runs().filter(({ text }) => text === STUCK)[tries];
          expect(run).toBeDefined();
          return run;
        });
        await workers.kill(worker);
      }
    }

    const rounds = planRounds();
    const texts = numbered(JOBS - 1, "job-");
    const stuckRound = random(rounds.length);
    let sent = 0;
    let brokerKills = 0;
    for (const [round, victims] of rounds.entries()) {
      await workers.fill();
      if (round === stuckRound) {
        const failed = send(STUCK);
        await killWhoeverIsStuck();
        await failed;
        sent++;
        await workers.fill();
      }
      const share = texts.splice(0, Math.ceil(texts.length / (rounds.length - round)));
      for (const text of share) send(text);
      await awaitEnded(sent + random(Math.ceil(share.length / 2)));
      sent += share.length;
      const pid = await sandbox.brokerPid();
      const kills = victims.map((kind) => {
        if (kind === "worker") return workers.kill(workers.alive[random(workers.alive.length)].name);
        brokerKills++;
        process.kill(pid, "SIGKILL");
        return eventually(async () => expect(await sandbox.brokerPid()).not.toBe(pid));
      });
      await Promise.all(kills);
      await noteStatuses();
    }
    await workers.fill();
    await awaitEnded(JOBS);
    await noteStatuses();

    const runs = new Map(ended.map(({ text }) => [text, []]));
    for (const run of workers.runs()) runs.get(run.text).push(run);
    const jobs = ended.map((job) => ({ ...job, runs: runs.get(job.text) }));
    const answered = jobs.filter(({ state }) => state === "answered");
    const failed = jobs.filter(({ state }) => state === "failed");
    if (process.env.STORM_SEED) {
      console.log({
        answered: answered.length,
        failed: failed.length,
        runAgain: jobs.filter(({ runs }) => runs.length > 1).length,
        redelivered: jobs.filter(({ runs }) => runs.some((run) => run.redelivered)).length,
        workerKills: workers.killed.size,
        brokerKills,
      });
    }
    expect(workers.killed.size + brokerKills).toBe(KILLS);
    expect(planner.eventsNamed("disconnected")).toEqual([]);
    expect(failed.find(({ text }) => text === STUCK)?.runs).toHaveLength(TRIES);
    expect({
      otherStatus: jobs.filter(({ state, status }) => status.state !== state),
      wrongAnswer: answered.filter(({ id, text, answer }) => answer.id !== id || answer.text !== text),
      unmarked: jobs.filter(({ runs }) => runs.filter((run) => !run.redelivered).length > 1),
      takenFromTheLiving: jobs.filter(({ runs }) => runs.filter((run) => !workers.killed.has(run.worker)).length > 1),
      failedOtherwise: failed.filter(({ code }) => code !== "RECIPIENT_LEFT"),
    }).toEqual({ otherStatus: [], wrongAnswer: [], unmarked: [], takenFromTheLiving: [], failedOtherwise: [] });
  },
);
