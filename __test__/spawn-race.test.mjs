import { once } from "node:events";
import { expect } from "vitest";
import { deadPid, fixturePath, RUNTIMES, test } from "./support/sandbox.mjs";

const RACERS = 32;
const ROUNDS = Number(process.env.RACE_ROUNDS ?? 2);

/** Gives every racer the same order and collects their answers. */
function tell(racers, order) {
  return Promise.all(
    racers.map(async (racer) => {
      racer.send(order);
      return (await once(racer, "message"))[0];
    }),
  );
}

test.for([
  ["no lock", () => {}],
  ["a stale lock", (arena) => arena.write("broker.spawn.lock", `${deadPid()}\n${Date.now()}\n`)],
])(
  `${RACERS} processes that spawn at one instant, with %s, meet on one broker`,
  { timeout: 60_000 + ROUNDS * 10_000 },
  async ([, prepare], { sandbox }) => {
    expect(ROUNDS).toBeGreaterThan(0);
    const stdio = ["ignore", "inherit", "inherit", "ipc"];
    const racers = Array.from({ length: RACERS }, () =>
      sandbox.start(RUNTIMES.Node, [fixturePath("racer.mjs")], { stdio }),
    );
    await Promise.all(racers.map((racer) => once(racer, "message")));

    for (let round = 1; round <= ROUNDS; round++) {
      const arena = sandbox.another();
      prepare(arena);
      const joined = await tell(racers, { action: "join", env: arena.env, at: Date.now() + 200 });
      expect(joined, `round ${round}`).toEqual(Array(RACERS).fill("joined"));
      expect(await tell(racers, { action: "count" }), `round ${round}`).toEqual(Array(RACERS).fill(RACERS));
      await tell(racers, { action: "leave" });
      await arena.close();
    }
  },
);
