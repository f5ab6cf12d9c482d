import { describe, expect } from "vitest";
import { eventually } from "./support/assertions.mjs";
import { inbox } from "./support/cli.mjs";
import { test as base } from "./support/sandbox.mjs";
import { expectStatus } from "./support/states.mjs";

const LIMIT = 3;
const test = base.extend({ config: { loopLimit: LIMIT } });

/** Takes a turn in which it runs these tools, and then writes to `to`. */
async function turn(model, to, { tools = [], ...options } = {}) {
  for (const status of ["thinking", ...tools, "tool:intercom"]) await model.updatePresenceAcked({ status });
  const sent = await model.send(to, { text: "Thanks!", ...options });
  await model.updatePresenceAcked({ status: "idle" });
  return sent;
}

/** Alice and Bob take turns until a message does not get through. Returns it, and how many did. */
async function thank(alice, bob, rounds, options) {
  for (let count = 0; count < 2 * rounds; count++) {
    const sent = await (count % 2 ? turn(bob, "alice", options) : turn(alice, "bob", options));
    if (!sent.delivered) return { sent, count };
  }
  return { count: 2 * rounds };
}

const notices = async (client) => (await client.takeMessages()).filter(({ from }) => from.name === "intercom");

describe.concurrent("the brake on loops", () => {
  test("holds the mail of two models that only wake each other, and tells them and the human", async ({
    sandbox,
    alice,
    bob,
  }) => {
    const { sent, count } = await thank(alice, bob, 10);
    expect(count).toBe(2 * LIMIT + 1);
    expect(sent).toMatchObject({ queued: true });
    await expectStatus(alice, sent, { state: "held", priority: "fyi" });
    const text = expect.stringMatching(/"bob" and "alice".*fyi/);
    expect(await inbox(sandbox, "human")).toMatchObject([{ text }]);

    // A person prompts Alice, and she works.
    await alice.updatePresenceAcked({ status: "tool:bash" });
    await expectStatus(alice, sent, "read");
    const got = await alice.takeMessages();
    expect(got.filter(({ body }) => body.braked)).toMatchObject([{ body: { id: sent.id, priority: "fyi" } }]);
    const told = [{ body: { priority: "fyi", content: { text } } }];
    expect(got.filter(({ from }) => from.name === "intercom")).toMatchObject(told);
    await eventually(() => expect(bob.eventsNamed("message").some(([, from]) => from.name === "intercom")).toBe(true));
    expect(await notices(bob)).toMatchObject(told);
    expect(await turn(bob, "alice")).toMatchObject({ delivered: true });
  });

  test("tells the human once, however much more is sent", async ({ sandbox, alice, bob }) => {
    await thank(alice, bob, 10);
    for (const [from, to] of [
      [alice, "bob"],
      [bob, "alice"],
      [alice, "bob"],
    ]) {
      expect(await from.send(to, { text: "Thanks!" })).toMatchObject({ queued: true });
    }
    expect(await inbox(sandbox, "human")).toHaveLength(1);
  });

  test("is lifted by a word from a script or a person", async ({ connect, alice, bob }) => {
    const { sent } = await thank(alice, bob, 10);
    expect(await (await connect("script")).send("alice", { text: "Go on" })).toMatchObject({ delivered: true });
    await expectStatus(alice, sent, "read");
  });

  test("leaves alone models that work between their messages", async ({ alice, bob }) => {
    expect(await thank(alice, bob, 10, { tools: ["tool:bash"] })).toEqual({ count: 20 });
  });

  test("never slows scripts", async ({ alice, bob }) => {
    for (let round = 0; round < 10; round++) {
      expect(await alice.send("bob", { text: "ping" })).toMatchObject({ delivered: true });
      expect(await turn(bob, "alice")).toMatchObject({ delivered: true });
    }
  });

  base.extend({ config: { loopLimit: 0 } })("can be turned off", async ({ alice, bob }) => {
    expect(await thank(alice, bob, 30)).toEqual({ count: 60 });
  });
});
