import { once } from "node:events";
import { describe, expect } from "vitest";
import { failure, refusal } from "./support/assertions.mjs";
import { MiB, names, nested } from "./support/records.mjs";
import { test } from "./support/sandbox.mjs";
import { dial, dialAs, header } from "./support/wire.mjs";

const oneMiB = "x".repeat(MiB);

describe("size", () => {
  test("a 39 MiB message arrives whole", async ({ alice, bob }) => {
    const text = oneMiB.repeat(39);
    const arrival = new Promise((resolve) => bob.once("message", (_, { content }) => resolve(content.text)));
    expect(await alice.send("bob", { text })).toMatchObject({ delivered: true });
    expect((await arrival) === text).toBe(true);
  });

  test("the client refuses more than 40 MiB, counted in bytes, and stays connected", async ({ alice, bob }) => {
    const result = await alice.send("bob", { text: "é".repeat(20 * MiB), messageId: "m1" });
    expect(result).toMatchObject({ id: "m1", ...refusal(/too large.*40 MiB/, "TOO_LARGE") });
    await alice.send("bob", { text: "shorter", messageId: "m1" });
    expect(await bob.takeTexts()).toEqual(["shorter"]);
  });

  test.for([
    ["a session", dialAs, "error", "error"],
    ["a newcomer", dial, "registration_failed", "reason"],
  ])("the broker refuses %s's oversized frame by its header", async ([, open, type, field], { sandbox, alice }) => {
    const wire = await open(sandbox, "large");
    wire.socket.write(header(40 * MiB + 1));
    expect(await wire.next()).toMatchObject({ type, [field]: expect.stringMatching(/too large/) });
    expect(await wire.next()).toBeNull();
    expect(names(await alice.listSessions())).toEqual(["alice"]);
  });

  test("a session record may not pass 1 MiB, at registration or later", async ({ alice, connect }) => {
    expect(await failure(connect("large", { status: oneMiB }))).toMatch(/too large/);
    const half = oneMiB.slice(MiB / 2);
    await alice.updatePresenceAcked({ status: half });
    expect(await failure(alice.updatePresenceAcked({ model: half }))).toMatch(/too large/);
    expect((await alice.listSessions()).map(({ model }) => model)).toEqual(["test-model"]);
  });
});

describe("depth", () => {
  const sendNested = (client, depth) =>
    client.send("bob", { text: "deep", attachments: [{ type: "file", name: "", content: "", tree: nested(depth) }] });

  test("500 levels are relayed", async ({ alice, bob, connect }) => {
    await sendNested(alice, 500);
    expect((await bob.takeMessages())[0].body.content.attachments[0].tree).toEqual(nested(500));
    await connect("deep", { tree: nested(500) });
    expect((await bob.listSessions())[2].tree).toEqual(nested(500));
  });

  test("more than 512 are refused and disturb nobody", async ({ alice, bob, connect }) => {
    expect(await sendNested(alice, 513)).toMatchObject(refusal(/nested/));
    expect(await failure(connect("deep", { tree: nested(513) }))).toMatch(/nested/);
    expect(await bob.takeEvents()).toEqual([]);
    expect(names(await alice.listSessions())).toEqual(["alice", "bob"]);
  });
});

describe("unread messages", () => {
  test("a recipient that stopped reading is refused more, and loses nothing", async ({ sandbox, alice, bob }) => {
    const stalled = await dialAs(sandbox, "stalled");
    const results = [];
    while (results.length < 100 && results.at(-1)?.delivered !== false) {
      results.push(await alice.send("stalled", { text: oneMiB }));
    }
    expect(results.pop()).toMatchObject(refusal(/not reading/, "STALLED"));
    expect(results.length).toBeGreaterThanOrEqual(31);

    expect(await alice.send("bob", { text: "unaffected" })).toMatchObject({ delivered: true });
    expect(names(await bob.listSessions())).toEqual(["alice", "bob", "stalled"]);

    for (const { id } of results) expect((await stalled.next()).message.id).toBe(id);
    const { id } = await alice.send("stalled", { text: "reading again" });
    expect((await stalled.next()).message.id).toBe(id);
  });

  test("a recipient that is reading is never refused", async ({ sandbox, alice }) => {
    // The reader needs its own event loop: making the burst blocks this one, and a blocked client does not read.
    const received = sandbox.runFixture("reader.mjs");
    await once(alice, "session_joined");
    const results = await Promise.all(Array.from({ length: 100 }, () => alice.send("reader", { text: oneMiB })));
    await alice.send("reader", { text: "" });
    expect(await received).toEqual(results.map(({ id }) => [id, MiB]));
    expect(results).toMatchObject(Array(100).fill({ delivered: true }));
  });
});
