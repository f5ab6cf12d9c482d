import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect } from "vitest";
import { eventually, rejection } from "./support/assertions.mjs";
import { inbox, json, jsonError, jsonLines, output } from "./support/cli.mjs";
import { connectOld } from "./support/clients.mjs";
import { test } from "./support/sandbox.mjs";
import { expectStatus } from "./support/states.mjs";

function waiting(sandbox, count) {
  return eventually(async () => {
    const messages = await json(sandbox, ["inbox", "--as", "human", "--peek"]);
    expect(messages).toHaveLength(count);
    return messages;
  });
}

async function answer(sandbox, text) {
  await waiting(sandbox, 1);
  const [{ id }] = await inbox(sandbox, "human");
  await output(sandbox, ["reply", id, text, "--as", "human"]);
  return { id };
}

describe.concurrent("human", () => {
  test("is a target from the start, in each group", async ({ sandbox, connect, alice }) => {
    const stranger = await connect("stranger", { group: "other" });
    expect(await alice.send("Human", { text: "ours" })).toMatchObject({
      queued: true,
      reason: expect.stringContaining("7 days"),
    });
    await stranger.send("human", { text: "theirs" });
    expect(await inbox(sandbox, "human")).toMatchObject([{ text: "ours" }]);
    expect(await json(sandbox, ["inbox", "--as", "human", "--group", "other"])).toMatchObject([{ text: "theirs" }]);
  });

  test("is waited for although nobody listens, also across a broker crash", async ({ sandbox, alice }) => {
    const asking = alice.ask("human", { text: "Drop the table?" });
    await waiting(sandbox, 1);
    await sandbox.replaceBroker();
    const ask = await answer(sandbox, "No");
    expect((await asking).content.text).toBe("No");
    await expectStatus(alice, ask, "answered");
  });

  test("can answer after the agent has stopped waiting", async ({ sandbox, alice }) => {
    expect((await rejection(alice.ask("human", { text: "Drop it?", timeoutMs: 500 }))).code).toBe("TIMEOUT");
    const { id } = await answer(sandbox, "No");
    expect(await alice.awaitMessages(1)).toMatchObject([{ from: { name: "human" }, body: { replyTo: id } }]);
  });

  test("can answer after the agent has gone, and its successor is told", async ({ sandbox, connect, alice }) => {
    const asking = rejection(alice.ask("human", { text: "Drop it?" }));
    await waiting(sandbox, 1);
    await alice.disconnect();
    await asking;
    const { id } = await answer(sandbox, "No");
    expect(await (await connect("alice")).awaitMessages(1)).toMatchObject([
      { body: { replyTo: id, content: { text: "No" } } },
    ]);
  });

  test("can answer a script whose ask has timed out", async ({ sandbox, broker: _ }) => {
    const error = await jsonError(sandbox, ["ask", "human", "Go on?", "--as", "cron", "--timeout", "1s"]);
    expect(error).toMatchObject({ code: "TIMEOUT" });
    await answer(sandbox, "Yes");
    expect(await inbox(sandbox, "cron")).toMatchObject([{ from: { name: "human" }, text: "Yes" }]);
  });

  test("does not see an ask that was cancelled", async ({ sandbox, alice }) => {
    const abort = new AbortController();
    const asking = rejection(alice.ask("human", { text: "Drop it?", signal: abort.signal }));
    const [ask] = await waiting(sandbox, 1);
    abort.abort();
    await asking;
    await expectStatus(alice, ask, "withdrawn");
    expect(await inbox(sandbox, "human")).toEqual([]);
  });

  test("can be asked by an old client", async ({ sandbox, broker: _ }) => {
    const old = await connectOld(sandbox, "old");
    const sent = await old.send("human", { text: "Drop it?", expectsReply: true });
    expect(sent.delivered).toBe(true);
    await answer(sandbox, "No");
    expect(await old.awaitMessages(1)).toMatchObject([{ from: { name: "human" }, body: { replyTo: sent.id } }]);
  });
});

describe.concurrent("telling the person", () => {
  async function connectWith(sandbox, config) {
    sandbox.write("config.json", JSON.stringify(config));
    await sandbox.startBroker();
    return sandbox.connect("alice");
  }
  const expectLogged = (sandbox, text) => eventually(() => expect(readFileSync(sandbox.logPath, "utf8")).toMatch(text));

  test("notifyCommand gets each message as JSON, which stays text", async ({ sandbox }) => {
    const path = join(sandbox.home, "told");
    const alice = await connectWith(sandbox, { notifyCommand: `cat >> '${path}'` });
    const text = `$(touch '${path}.run') "é"\n`;
    const sent = [await alice.send("human", { text }), await alice.send("human", { text: "two" })];
    await eventually(() =>
      expect(jsonLines(readFileSync(path, "utf8"))).toMatchObject([
        { id: sent[0].id, from: { name: "alice" }, text },
        { id: sent[1].id },
      ]),
    );
    expect(existsSync(`${path}.run`)).toBe(false);
    await waiting(sandbox, 2);
  });

  test("a command that fails is logged, and costs no message", async ({ sandbox }) => {
    const alice = await connectWith(sandbox, { notifyCommand: "echo no pager >&2; exit 3" });
    await alice.send("human", { text: "one" });
    await expectLogged(sandbox, /notifyCommand.*no pager/);
    await waiting(sandbox, 1);
  });

  test.runIf(process.platform === "linux")("without a desktop, the log says what to set", async ({ sandbox }) => {
    await (await connectWith(sandbox, {})).send("human", { text: "one" });
    await expectLogged(sandbox, /Set notifyCommand/);
  });
});
