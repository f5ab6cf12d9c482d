import { once } from "node:events";
import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { describe, expect } from "vitest";
import { failure, refusal, rejection, thrown } from "./support/assertions.mjs";
import { CLIENTS } from "./support/clients.mjs";
import { MiB, names, nested, numbered } from "./support/records.mjs";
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

  test("a session record may not pass 1 MiB, at registration or later", async ({ connect }) => {
    expect(await failure(connect("large", { model: oneMiB }))).toMatch(/too large/);
    const half = oneMiB.slice(MiB / 2);
    const client = await connect("half", { cwd: half });
    expect(await failure(client.updatePresenceAcked({ model: half }))).toMatch(/too large/);
    expect((await client.listSessions()).map(({ model }) => model)).toEqual(["test-model"]);
  });
});

describe("names, ids and statuses", () => {
  const hugeId = oneMiB.repeat(10);
  const long = oneMiB.slice(MiB / 2);
  const FIELDS = [
    ["name", /^Name is too large.*8 KiB$/],
    ["group", /^Group name is too large.*8 KiB$/],
    ["status", /^Status is too large.*32 KiB$/],
  ];

  for (const { name, test, refused } of CLIENTS) {
    test(`six ids of 10 MB from ${name} are refused, and swell no file`, async ({ sandbox, alice, bob }) => {
      await bob.disconnect();
      for (const messageId of numbered(6, hugeId)) {
        const { id, ...result } = await alice.send("bob", { text: "hi", messageId });
        expect(id === messageId).toBe(true);
        expect({ id: "", ...result }).toEqual(refused("TOO_LARGE", /^Message id is too large.*1 KiB$/));
      }
      expect((await alice.send("bob", { text: "hi" })).reason).toMatch(/held/);
      for (const file of readdirSync(sandbox.intercomDir)) {
        expect(statSync(join(sandbox.intercomDir, file)).size).toBeLessThan(MiB);
      }
    });
  }

  test.for(FIELDS)("our client refuses a long %s, and stays connected", async ([field, cause], { alice, connect }) => {
    const tooLarge = { code: "TOO_LARGE", message: expect.stringMatching(cause) };
    expect(await rejection(connect(field === "name" ? long : "large", { [field]: long }))).toMatchObject(tooLarge);
    expect(await rejection(alice.updatePresenceAcked({ [field]: long }))).toMatchObject(tooLarge);
    expect(thrown(() => alice.updatePresence({ [field]: long }))).toMatchObject(tooLarge);
    expect(names(await alice.listSessions())).toEqual(["alice"]);
  });

  test.for(FIELDS)("an old client keeps its session after a long %s", async ([field, cause], { sandbox, alice }) => {
    const wire = await dialAs(sandbox, "old");
    wire.write({ type: "presence", [field]: long }, { type: "presence", [field]: long, requestId: "r" });
    expect(await wire.next()).toEqual({
      type: "presence_failed",
      requestId: "r",
      reason: expect.stringMatching(cause),
    });
    const sessions = await alice.listSessions();
    expect(names(sessions)).toEqual(["alice", "old"]);
    expect(JSON.stringify(sessions).length).toBeLessThan(1000);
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
