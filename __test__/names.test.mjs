// A name means one peer.
import { readFileSync } from "node:fs";
import { describe, expect } from "vitest";
import { expectListed, inbox, intercom, json, listed, listen, output } from "./support/cli.mjs";
import { openSession } from "./support/hook-host.mjs";
import { texts } from "./support/records.mjs";
import { fixturePath, test } from "./support/sandbox.mjs";

const COMPOSED = "caf\u00e9";
const DECOMPOSED = "cafe\u0301";
const BOTH_WAYS = [
  ["decomposed, then composed", DECOMPOSED, COMPOSED],
  ["composed, then decomposed", COMPOSED, DECOMPOSED],
];

const textsOf = (messages) => messages.map(({ text }) => text);

describe.concurrent("a name that is away", () => {
  test("gets its mail, though a connected session's id starts with it", async ({ sandbox, broker: _ }) => {
    await listen(sandbox, "planner");
    const [{ id }] = await listed(sandbox);
    const name = id[0];
    expect((await intercom(sandbox, ["send", name, "by id"])).stderr).toContain('It went to "planner"');
    await inbox(sandbox, name);
    expect(await output(sandbox, ["send", name, "by name"])).toBe(`Held for ${name}\n`);
    expect(textsOf(await inbox(sandbox, name))).toEqual(["by name"]);
  });

  test.for(["inbox --as bob", "inbox --as bob --peek", "status"])(
    "stays one peer after %s",
    async (look, { sandbox, connect }) => {
      await (await connect("bob")).disconnect();
      for (const text of ["one", "two"]) {
        await output(sandbox, look.split(" "));
        expect(await output(sandbox, ["send", "bob", text])).toBe("Held for bob\n");
      }
      expect(await (await connect("bob")).takeTexts()).toEqual(["one", "two"]);
    },
  );
});

describe.concurrent.for(BOTH_WAYS)("%s", ([, first, second]) => {
  test("an agent's name, group and directory are the same", async ({ connect }) => {
    const agent = await connect(first, { group: first, cwd: `/${first}` });
    const ann = await connect("ann", { group: second });
    expect(await ann.send(second, { text: "live" })).toMatchObject({ delivered: true });
    expect(await agent.takeTexts()).toEqual(["live"]);
    await agent.disconnect();
    expect(await ann.send(second, { text: "held" })).toMatchObject({ queued: true });
    const next = await connect(second, { group: second, cwd: `/${second}` });
    expect(await next.takeTexts()).toEqual(["held"]);
  });

  test("a named mailbox is the same", async ({ sandbox, broker: _ }) => {
    await output(sandbox, ["inbox", "--as", first, "--group", first]);
    await output(sandbox, ["send", second, "hi", "--group", second]);
    expect(textsOf(await json(sandbox, ["inbox", "--as", second, "--group", first]))).toEqual(["hi"]);
  });

  test("a host's session in that project gets the same name, and its mail", async ({ sandbox, alice }) => {
    const name = `claude-${COMPOSED}`;
    const session = await openSession(sandbox, "claude", { project: first });
    await expectListed(sandbox, name, { connected: true });
    await alice.send(name, { text: "unread" });
    await session.close();
    await expectListed(sandbox, name, { connected: false });
    const next = await openSession(sandbox, "claude", { project: second });
    await expectListed(sandbox, name, { connected: true });
    expect(await next.takeTexts()).toEqual(["unread"]);
  });
});

// Release 0.1.0 wrote this store, with every name decomposed. Its mail was then made to expire in the year 2200.
describe.concurrent("what a released broker stored", () => {
  const upgraded = test.extend({
    broker: async ({ sandbox }, use) => {
      sandbox.write("mail.db", readFileSync(fixturePath("mail-decomposed.db")));
      await use(await sandbox.startBroker());
    },
  });

  upgraded.for([COMPOSED, DECOMPOSED])("reaches its recipients, in either form", async (name, { sandbox, connect }) => {
    expect(textsOf(await inbox(sandbox, name))).toEqual(["for the mailbox"]);
    expect(textsOf(await json(sandbox, ["inbox", "--as", "cron", "--group", name]))).toEqual(["for the group"]);
    const agent = await connect(name.replace("caf", "ren"), { group: name, cwd: `/${name}` });
    expect(await agent.takeTexts()).toEqual(["for the agent"]);
  });

  upgraded("arrives with an id past the limit, and can be answered", async ({ sandbox, connect }) => {
    const bob = await connect("bob");
    const mail = await bob.takeMessages();
    expect(texts(mail)).toEqual(["with a long id", "from the mailbox"]);
    expect(mail[0].body.id).toHaveLength(2000);
    const alice = await connect("alice");
    expect(await bob.send("alice", { text: "got it", replyTo: mail[0].body.id })).toMatchObject({ delivered: true });
    expect(await alice.takeTexts()).toEqual(["got it"]);

    expect(await bob.send(mail[1].from.id, { text: "by its old id" })).toMatchObject({ queued: true });
    expect(textsOf(await inbox(sandbox, COMPOSED))).toEqual(["for the mailbox", "by its old id"]);
  });

  upgraded("a named mailbox keeps its id, under which a running listener resumes", async ({ sandbox, broker: _ }) => {
    await listen(sandbox, DECOMPOSED);
    const { id } = await expectListed(sandbox, DECOMPOSED, { connected: true });
    expect(id).toMatch(/^10834910-8919-47b0-/);
  });
});
