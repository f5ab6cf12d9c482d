// The night of docs/night.md on real hosts, judged by what their models are shown.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { eventually } from "../support/assertions.mjs";
import { jsonLines, quote } from "../support/cli.mjs";
import { test } from "../support/sandbox.mjs";
import { expectStatus } from "../support/states.mjs";
import { prompt, readMail, setUpHosts, useAndEnd } from "../support/terminals.mjs";
import { readText } from "./support/files.mjs";
import { HOST_NAMES } from "./support/index.mjs";

/** The model call that has the result of one of our tools. */
function use(session, call, tool, args) {
  call.useIntercom(tool, args);
  return session.nextCall();
}

test("a planner, a pool of three, a claim, a question for the human, and a stop", async ({ sandbox }) => {
  const notified = join(sandbox.home, "notified");
  sandbox.write("config.json", JSON.stringify({ notifyCommand: `cat >> ${quote(notified)}` }));
  await sandbox.startBroker();
  const line = await setUpHosts(sandbox, HOST_NAMES);
  const planner = await line.open("gemini", "planner", { env: { INTERCOM_NAME: "planner" } });
  const builders = [];
  for (const host of ["claude", "codex", "opencode"]) {
    const builder = await line.open(host, `${host}-shop`);
    expect(await useAndEnd(builder, await prompt(builder), "join", { pool: "builders" })).toContain(
      '"pool":"builders"',
    );
    await line.awaitStatus(builder.name, /^idle$/);
    builders.push(builder);
  }
  const [claude, codex, opencode] = builders;
  /** The open call of each model. */
  const calls = new Map([[planner, await prompt(planner)]]);
  async function step(session, tool, args) {
    calls.set(session, await use(session, calls.get(session), tool, args));
    return calls.get(session).text;
  }

  // Each member is woken by one job, and the fourth waits.
  const ids = {};
  for (const job of ["job-1", "job-2", "job-3", "job-4"]) {
    [, ids[job]] = (await step(planner, "ask", { to: "builders", text: job, waitSeconds: 0 })).match(/"id":"(.+?)"/);
  }
  const jobs = new Map();
  for (const builder of builders) {
    calls.set(builder, await readMail(builder));
    jobs.set(
      builder,
      calls
        .get(builder)
        .text.match(/job-\d/g)
        .join(),
    );
  }
  expect([...jobs.values()].sort()).toEqual(["job-1", "job-2", "job-3"]);

  // A claim keeps another member off a file.
  await step(claude, "claim", { paths: ["package.json"], reason: "Upgrading" });
  calls.get(codex).editFile("package.json", "{}\n");
  calls.set(codex, await codex.nextCall());
  expect(calls.get(codex).text).toMatch(/claimed by .*claude-shop.*Upgrading/);
  expect(readText(join(codex.project, "package.json"))).toBeUndefined();

  // The human is told of a question, and answers it.
  const answered = step(opencode, "ask", { to: "human", text: "May I drop the table?" });
  const [question] = jsonLines(await line.intercom("inbox", "--as", "human", "--wait", "1m", "--json"));
  expect(question).toMatchObject({ from: { name: "opencode-shop" }, text: "May I drop the table?" });
  await eventually(() => expect(jsonLines(readFileSync(notified, "utf8"))).toMatchObject([{ id: question.id }]));
  await line.intercom("reply", question.id, "Yes, after a backup", "--as", "human");
  expect(await answered).toContain("Yes, after a backup");

  // The first who is free gets the job that has waited.
  await useAndEnd(opencode, calls.get(opencode), "reply", { messageId: ids[jobs.get(opencode)], text: "Dropped" });
  expect(await step(planner, "inbox", { waitSeconds: 60 })).toContain("Dropped");
  calls.set(opencode, await readMail(opencode));
  expect(calls.get(opencode).text.match(/job-\d/g)).toEqual(["job-4"]);

  // The stop reaches each model after the tool that it is running.
  for (const call of calls.values()) call.runShell("sleep 20 && echo slept");
  for (const { name } of calls.keys()) await line.awaitStatus(name, /^tool:(?!intercom)/);
  await line.intercom("send", "*", "STOP now", "--priority", "urgent", "--as", "human");
  for (const session of calls.keys()) expect((await session.nextCall()).text).toMatch(/slept.*human.*STOP now/s);
});

test("Gemini CLI, which cannot be woken, gets a job only while it waits in inbox", async ({ sandbox, alice }) => {
  const line = await setUpHosts(sandbox, ["gemini"]);
  const session = await line.open("gemini", "gemini-shop");
  await useAndEnd(session, await prompt(session), "join", { pool: "builders" });
  await line.awaitStatus(session.name, /^idle/);
  const job = await alice.send("builders", { text: "job-1" });
  const call = await prompt(session, "again");
  await expectStatus(alice, job, "held");

  const working = await use(session, call, "inbox", { waitSeconds: 60 });
  expect(working.text).toContain("job-1");
  working.useIntercom("reply", { messageId: job.id, text: "built" });
  expect(await alice.awaitMessages(1)).toMatchObject([{ body: { replyTo: job.id, content: { text: "built" } } }]);
});

test.for([
  ["claude", "codex"],
  ["claude", "opencode"],
])("%s and %s are braked when they only thank each other", async (hosts, { sandbox, annotate }) => {
  sandbox.write("config.json", JSON.stringify({ loopLimit: 3 }));
  await sandbox.startBroker();
  const line = await setUpHosts(sandbox, hosts);
  const pair = [await line.open(hosts[0], `${hosts[0]}-shop`), await line.open(hosts[1], `${hosts[1]}-shop`)];
  const sent = new Map(pair.map((session) => [session, []]));
  const thanksShownTo = ({ calls }) => calls.flatMap(({ text }) => text.match(/thanks-\d+/g) ?? []);
  let count = 0;
  const toldHuman = () => line.intercom("inbox", "--as", "human", "--json", "--peek");
  /** Plays a model until it is left alone after the brake. */
  async function play(session, other) {
    for (;;) {
      const wasBraked = await toldHuman();
      const call = await session.nextCall({ timeout: 5000 }).catch(() => undefined);
      if (!call && wasBraked) return;
      if (!call) continue;
      expect(++count).toBeLessThan(60);
      if (/thanks-|greet/.test(call.text)) {
        sent.get(other).push(`thanks-${count}`);
        call.useIntercom("send", { to: other.name, text: `thanks-${count}` });
      } else if (call.text.includes("unread from other agents")) call.useIntercom("inbox");
      else call.say();
    }
  }
  await pair[0].prompt("greet");
  await Promise.all([play(pair[0], pair[1]), play(pair[1], pair[0])]);
  await annotate(`${count} model calls`);
  const notices = jsonLines(await toldHuman());
  expect(notices).toMatchObject([{ text: expect.stringContaining("no other work between") }]);

  // Their user's next prompt brings what has waited.
  for (const session of pair) {
    (await use(session, await prompt(session, "status"), "inbox")).say();
    expect(thanksShownTo(session)).toEqual(sent.get(session));
    expect(session.calls.filter(({ text }) => text.includes("no other work between"))).toHaveLength(1);
  }
});
