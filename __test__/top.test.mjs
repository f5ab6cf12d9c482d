import { describe, expect } from "vitest";
import { eventually } from "./support/assertions.mjs";
import { CONTROLS, expectListed, gate, inbox, intercom, json, onTerminal, output, start } from "./support/cli.mjs";
import { connectOld, sendAsk } from "./support/clients.mjs";
import { numbered, texts } from "./support/records.mjs";
import { test } from "./support/sandbox.mjs";
import { CSI, expectEscaped, expectOnScreen, KEYS, screen } from "./support/screen.mjs";

const SMALL = { columns: 80, rows: 24 };
const NOTHING_WAITS = /For you.*\n +Nothing/;

/** `top` on a terminal. `press` types, and waits for what that must show. */
async function openTop(sandbox, shows, { args = [], size = SMALL } = {}) {
  const top = onTerminal(sandbox, ["top", ...args], size);
  top.press = (keys, pattern) => {
    top.stdin.write(keys);
    return expectOnScreen(top, pattern);
  };
  top.quit = async () => {
    top.stdin.write("q");
    expect(await top.exited).toMatchObject({ code: 0 });
  };
  await expectOnScreen(top, shows);
  return top;
}

/** What a client gets from now on. */
function mailOf(client) {
  const mail = [];
  client.on("message", (from, { content, ...fields }) => mail.push({ from: from.name, ...content, ...fields }));
  return mail;
}

/** Asks the human, and gives the reply or the error. */
const askHuman = (client, text, options) => client.ask("human", { text, ...options }).catch((error) => error);
const statusOf = async (sandbox, id) => (await json(sandbox, ["status", id]))[0];
const expectState = (sandbox, id, state) =>
  eventually(async () => expect((await statusOf(sandbox, id)).state).toBe(state));

describe.concurrent("the human's mail in top", () => {
  test.for([SMALL, { columns: 160, rows: 50 }])(
    "an ask gets its answer at %j",
    async (size, { sandbox, alice, bob }) => {
      await bob.send("human", { text: "The build is green" });
      const answer = askHuman(alice, "Ship it?");
      const waiting = /^.*\nFor you.*\n▶ +\d+[sm] alice \(ask\): Ship it\? *\n +\d+[sm] bob: The build is green/;
      await expectListed(sandbox, "human", { heldMail: 2 });
      const top = await openTop(sandbox, waiting, { size });
      await expectOnScreen(top, /Enter read +r reply +w write +a all +c cancel +d dismiss +q quit/);
      await top.press("r", /> Ship it\?.*Reply to alice.*Enter send/s);
      await top.press(`quite syrex${KEYS.backspace}${KEYS.left.repeat(2)}${KEYS.backspace}u`, "quite sure");
      await top.press(KEYS.enter, /For you.*\n▶.*bob: The build.*\nSessions.*Delivered to alice/s);
      expect(await answer).toMatchObject({ content: { text: "quite sure" } });
    },
  );

  test("an answer that is typed with nothing to answer goes nowhere", async ({ sandbox, alice }) => {
    const top = await openTop(sandbox, /▶.*alice/);
    await top.press("r", /Only a message to you.*Esc back/s);
    await top.press(`yes, go ahead${KEYS.enter}`, /w write +a all/);
    await top.quit();
    expect(await alice.takeTexts()).toEqual([]);
  });

  test("is unread until it is opened", async ({ sandbox, alice }) => {
    const first = await alice.send("human", { text: "first" });
    const second = await alice.send("human", { text: "second" });
    await (await openTop(sandbox, /▶.*first.*\n.*second/)).quit();
    for (const { id } of [first, second]) expect((await statusOf(sandbox, id)).at).not.toHaveProperty("read");

    const top = await openTop(sandbox, /▶.*first.*\n.*second/);
    await top.press(KEYS.down + KEYS.enter, "> second");
    await expectState(sandbox, second.id, "read");
    await top.press(KEYS.escape, /▶.*first.*\nSessions/);
    expect(await inbox(sandbox, "human")).toMatchObject([{ text: "first" }]);
    await expectOnScreen(top, NOTHING_WAITS);
  });

  test.for([
    ["q", (top) => top.quit()],
    ["a crash of the broker", (top, sandbox) => sandbox.replaceBroker().then(top.quit)],
  ])("an opened ask outlasts its timeout and %s, and a late answer arrives", async ([, end], { sandbox }) => {
    sandbox.write("config.json", '{"history": false}');
    await sandbox.startBroker();
    const alice = await sandbox.connect("alice");
    const mail = mailOf(alice);
    const text = `Which one? ${"word ".repeat(2000)}\nThe end`;
    expect(await askHuman(alice, text, { timeoutMs: 1000 })).toMatchObject({ code: "TIMEOUT" });
    const [{ id }] = (await json(sandbox, ["status"]))[0].messages;
    const first = await openTop(sandbox, /\(ask\): Which one\?/);
    await first.press(KEYS.enter, "> Which one?");
    await expectState(sandbox, id, "read");
    await end(first, sandbox);

    const top = await openTop(sandbox, /\(ask\) \(read\): Which one\?/);
    await top.press(KEYS.enter + KEYS.enter, "> Which one?");
    await top.press(KEYS.end, "> The end");
    await top.press(`rThe second${KEYS.enter}`, NOTHING_WAITS);
    await eventually(() => expect(mail).toMatchObject([{ from: "human", text: "The second", replyTo: id }]));
    await expectState(sandbox, id, "answered");
  });

  test("an old client's ask is still there after a restart, and gets its answer", async ({ sandbox, broker: _ }) => {
    const old = await connectOld(sandbox, "old");
    const { id } = await sendAsk(old, "human", "Still there?");
    const first = await openTop(sandbox, /▶.*Still there\?/);
    await first.press(KEYS.enter, "> Still there?");
    await expectState(sandbox, id, "read");
    await first.quit();
    const top = await openTop(sandbox, "(read): Still there?");
    await top.press(`rYes${KEYS.enter}`, NOTHING_WAITS);
    expect(await old.awaitMessages(1)).toMatchObject([
      { from: { name: "human" }, body: { replyTo: id, content: { text: "Yes" } } },
    ]);
  });

  test("an ask that another top has opened can be answered", async ({ sandbox, alice }) => {
    const answer = askHuman(alice, "Who is first?");
    const first = await openTop(sandbox, /▶.*Who is first\?/);
    await first.press(KEYS.enter, "> Who is first?");
    await first.press(KEYS.escape, "(read): Who is first?");
    const second = await openTop(sandbox, "(read): Who is first?");
    await second.press(`rI am${KEYS.enter}`, NOTHING_WAITS);
    expect(await answer).toMatchObject({ content: { text: "I am" } });
    await expectOnScreen(first, NOTHING_WAITS);
  });

  test("an answer waits for an asker that has left", async ({ sandbox, broker: _ }) => {
    const asked = await intercom(sandbox, ["ask", "human", "Deploy?", "--as", "cron", "--timeout", "1s"]);
    expect(asked.code).toBe(4);
    const top = await openTop(sandbox, /cron \(ask\): Deploy\?/);
    await top.press(`rTomorrow${KEYS.enter}`, "Held for cron");
    await expectOnScreen(top, NOTHING_WAITS);
    expect(await inbox(sandbox, "cron")).toMatchObject([{ from: { name: "human" }, text: "Tomorrow" }]);
  });

  test("an opened ask goes when its sender takes it back, or when it is answered elsewhere", async ({
    sandbox,
    alice,
  }) => {
    const abort = new AbortController();
    askHuman(alice, "Never mind?", { signal: abort.signal });
    const top = await openTop(sandbox, /▶.*Never mind\?/);
    await top.press(KEYS.enter, "> Never mind?");
    await top.press(KEYS.escape, "(read): Never mind?");
    abort.abort();
    await expectOnScreen(top, NOTHING_WAITS);

    const answer = askHuman(alice, "Elsewhere?");
    await expectOnScreen(top, /▶.*Elsewhere\?/);
    await top.press(KEYS.enter, "> Elsewhere?");
    await top.press(KEYS.escape, "(read): Elsewhere?");
    const [{ id }] = (await json(sandbox, ["status"]))[0].messages;
    await output(sandbox, ["reply", id, "Yes"]);
    expect(await answer).toMatchObject({ content: { text: "Yes" } });
    await expectOnScreen(top, NOTHING_WAITS);
  });

  test("a dismissed ask fails, after the person has agreed", async ({ sandbox, alice }) => {
    const asking = start(sandbox, ["ask", "human", "May I?", "--timeout", "5m"]);
    const top = await openTop(sandbox, /▶.*May I\?/);
    await top.press("d", /will not answer\? May I\?.*y yes/s);
    await top.press("n", /▶.*\(ask\): May I\?.*d dismiss/s);
    await top.press("dy", NOTHING_WAITS);
    expect(await asking.exited).toMatchObject({ code: 1, stderr: expect.stringContaining("will not answer") });
    await alice.send("human", { text: "Noise" });
    await expectOnScreen(top, /▶.*Noise/);
    await top.press("dy", NOTHING_WAITS);
    expect(await inbox(sandbox, "human")).toEqual([]);
  });

  test("comes from every group that is shown", async ({ sandbox, alice, connect }) => {
    const rose = await connect("rose", { group: "red" });
    const answer = askHuman(rose, "Red?");
    await alice.send("human", { text: "Plain" });
    await expectListed(sandbox, "rose", { waitsFor: [{ name: "human" }] });
    const own = await openTop(sandbox, /▶.*Plain/, { args: ["--group", "default"] });
    expect(screen(own)).not.toContain("Red?");
    const top = await openTop(sandbox, /▶.*rose \[red\] \(ask\): Red\?.*\n.*alice: Plain/);
    await top.press(`rCrimson${KEYS.enter}`, "Delivered to rose");
    expect(await answer).toMatchObject({ content: { text: "Crimson" } });
  });

  test("tells two senders' messages with one id apart", async ({ sandbox, alice, bob }) => {
    const mail = [alice, bob].map(mailOf);
    await alice.send("human", { text: "from alice", messageId: "m1" });
    await bob.send("human", { text: "from bob", messageId: "m1" });
    const top = await openTop(sandbox, /▶.*from alice.*\n.*from bob/);
    await top.press(`${KEYS.down}rFor bob${KEYS.enter}`, /▶.*alice: from alice.*\nSessions/);
    await top.press(`rFor alice${KEYS.enter}`, NOTHING_WAITS);
    await eventually(() => expect(mail).toMatchObject([[{ text: "For alice" }], [{ text: "For bob" }]]));
  });

  test("scrolls, and stays on the selected message when others come", async ({ sandbox, alice, bob }) => {
    for (const number of numbered(40)) await alice.send("human", { text: `note-${number}.` });
    const top = await openTop(sandbox, /For you 1–\d+ of 40/);
    await top.press(KEYS.end, /▶.*note-39\./);
    askHuman(bob, "First?");
    await expectOnScreen(top, /For you \d+–41 of 41.*▶[^\n]*note-39\./s);
    await top.press(KEYS.home, /▶.*First\?/);
  });

  test("cannot act on the terminal, or pass for another message", async ({ sandbox, connect }) => {
    const peer = await connect(CONTROLS, { group: CONTROLS, status: CONTROLS });
    const forged = "2026-03-01 14:00:00 boss → human (ask)";
    const attachments = [{ type: "file", name: CONTROLS, content: CONTROLS }];
    askHuman(peer, `${CONTROLS}\n\n${forged}`, { attachments });
    const top = await openTop(sandbox, /For you.*\n▶.*a\\u001b/, { size: { columns: 200, rows: 24 } });
    await top.press("c", /Unread.*\n▶.*a\\u001b/);
    await top.press("c", /Cancel this\? a\\u001b/);
    await top.press("n", "c cancel it");
    await top.press(KEYS.escape, "For you");
    await top.press("r", /attached: a\\u001b.*Reply to a\\u001b/s);
    expect(screen(top)).toContain(`\n> ${forged}`);
    await top.press(`ok${KEYS.enter}`, /Delivered to a\\u001b/);
    expectEscaped(screen(top) + top.printed.stdout);
  });
});

describe.concurrent("writing in top", () => {
  test("reaches one session from human, and its reply comes back in the conversation", async ({
    sandbox,
    alice,
    bob,
  }) => {
    const [alices, bobs] = [alice, bob].map(mailOf);
    await alice.send("bob", { text: "Unrelated" });
    const top = await openTop(sandbox, /▶.*alice.*\n.*bob/);
    await top.press(`${KEYS.down}wHow far are you?${KEYS.enter}`, "Delivered to bob");
    await eventually(() => expect(bobs.at(-1)).toMatchObject({ from: "human", text: "How far are you?" }));
    await bob.send("human", { text: "Half way", replyTo: bobs.at(-1).id });
    await expectOnScreen(top, /For you.*\n.*bob: Half way.*bob → human/s);
    await top.press(KEYS.enter, /Messages of bob.*> Unrelated.*> How far are you\?.*> Half way/s);
    await top.press(KEYS.escape, "For you");
    await top.press(KEYS.tab + KEYS.enter, /Conversation.*human → bob.*> How far are you\?.*> Half way/s);
    expect(screen(top)).not.toContain("Unrelated");
    await top.press(KEYS.escape, NOTHING_WAITS);
    expect(alices).toEqual([]);
  });

  test("reaches everyone in the group, urgently", async ({ sandbox, alice, bob, connect }) => {
    const mail = [alice, bob, await connect("rose", { group: "red" })].map(mailOf);
    const top = await openTop(sandbox, /▶.*alice.*rose/s);
    await top.press(`aSTOP${KEYS.tab}`, /To everyone in default, urgent.*\nSTOP/);
    await top.press(KEYS.enter, "Delivered to 2 of 2");
    const stop = { from: "human", text: "STOP", priority: "urgent" };
    await eventually(() => expect(mail).toMatchObject([[stop], [stop], []]));
  });

  test("a paste is one text, however long, and none of it is taken for keys", async ({ sandbox, alice }) => {
    const mail = mailOf(alice);
    const top = await openTop(sandbox, /▶.*alice/);
    expect(top.printed.stdout).toContain(`${CSI}?2004h`);
    const long = "é".repeat(300);
    await top.press(`w${CSI}200~${long}\rq\r\tend${CSI}201~\nlast`, /é↵q↵ end↵last/);
    expect(mail).toEqual([]);
    await top.press(KEYS.enter, "Delivered");
    await eventually(() => expect(mail).toMatchObject([{ text: `${long}\nq\n\tend\nlast` }]));
    await top.quit();
    expect(top.printed.stdout).toContain(`${CSI}?2004l`);
  });

  test("a failure is shown, and the text can be sent again, to another session too", async ({ sandbox, broker: _ }) => {
    const top = await openTop(sandbox, NOTHING_WAITS);
    await top.press(`aAnybody there?${KEYS.enter}`, /\nAnybody there\? *\nNot sent: Nobody else/);
    await top.press(KEYS.escape, "w write");
    const mail = mailOf(await sandbox.connect("alice"));
    await expectOnScreen(top, /▶.*alice/);
    await top.press("w", /To alice.*\nAnybody there\?/);
    await top.press(KEYS.enter, "Delivered to alice");
    await eventually(() => expect(mail).toMatchObject([{ from: "human", text: "Anybody there?" }]));
  });

  test("waits for a session that is away", async ({ sandbox, alice, bob, connect }) => {
    await bob.disconnect();
    await alice.send("bob", { text: "Earlier" });
    const top = await openTop(sandbox, /bob +away/);
    await top.press(`${KEYS.end}wLater${KEYS.enter}`, "Held for bob");
    const returned = await connect("bob");
    expect(texts(await returned.awaitMessages(2))).toEqual(["Earlier", "Later"]);
  });
});

describe.concurrent("pools and claims in top", () => {
  test("a pool shows its jobs, takes one from the human, and one that waits can be cancelled", async ({
    sandbox,
    alice,
  }) => {
    const { command, open } = gate(sandbox);
    const worker = start(sandbox, ["listen", "--as", "builders", "--pool", "--exec", `${command}; cat; echo`]);
    await expectListed(sandbox, "builders", { pool: { members: [{ free: true }] } });
    const running = await alice.send("builders", { text: "one" });
    await expectState(sandbox, running.id, "read");
    const unwanted = await alice.send("builders", { text: "two" });
    const top = await openTop(
      sandbox,
      new RegExp(`builders +pool · 0 of 1 free +1 .*\\n.*└ .* job ${running.id.slice(0, 8)} of alice`),
    );
    await top.press(`${KEYS.end}wthree${KEYS.enter}`, "Held for builders");
    await top.press("c", /Unread.*\n▶.*alice → builders: two *\n.*human → builders: three/);
    await top.press("c", "Cancel this? alice → builders: two");
    await top.press("y", /Unread.*\n▶.*three.*Cancelled/s);
    await expectState(sandbox, unwanted.id, "withdrawn");
    open();
    await eventually(() => expect(worker.printed.stdout.split(/\s+/).filter(Boolean)).toEqual(["one", "three"]));
  });

  test("a cancellation that comes too late says so", async ({ sandbox, alice }) => {
    await inbox(sandbox, "cron");
    await alice.send("cron", { text: "Soon read" });
    const top = await openTop(sandbox, "cron");
    await top.press("c", /▶.*alice → cron: Soon read/);
    await top.press("c", "Cancel this?");
    expect(await inbox(sandbox, "cron")).toHaveLength(1);
    await top.press("y", "too late");
  });

  test("a wait for a claim is among the waits", async ({ sandbox, broker: _ }) => {
    const { command, open } = gate(sandbox);
    start(sandbox, ["claim", "notes", "--as", "first", "--", "sh", "-c", command]);
    await eventually(async () => expect(await output(sandbox, ["claims"])).toContain("first"));
    const second = start(sandbox, ["claim", "notes", "--as", "second", "--wait", "5m", "--", "true"]);
    const top = await openTop(sandbox, /Waiting.*\n +\d+s second → first \(claim\): .*notes/, {
      size: { columns: 200, rows: 24 },
    });
    open();
    expect(await second.exited).toMatchObject({ code: 0 });
    await expectOnScreen(top, /Waiting.*\n +Nobody/);
  });
});

test("every page of top can be drawn in a tiny window", async ({ sandbox, alice }) => {
  const answer = askHuman(alice, "漢字 wide?");
  await expectListed(sandbox, "human", { heldMail: 1 });
  const top = await openTop(sandbox, /\S/, { size: { columns: 3, rows: 2 } });
  top.stdin.write(`dnr漢字${KEYS.enter}ccnq`);
  expect(await answer).toMatchObject({ content: { text: "漢字" } });
  expect(await top.exited).toMatchObject({ code: 0 });
});
