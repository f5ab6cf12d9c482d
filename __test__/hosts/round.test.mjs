// One question, passed from host to host. Atomic joins if it is given as in atomic.test.mjs.
import { expect } from "vitest";
import { prepareHost } from "../support/agents.mjs";
import { test } from "../support/sandbox.mjs";
import { readMail, setUpHosts } from "../support/terminals.mjs";
import { HOST_NAMES } from "./support/index.mjs";

const { HOST_ATOMIC: command, HOST_ATOMIC_EXTENSION: extension } = process.env;

test(`a question goes round all four${command ? " and Atomic" : ""}, and its answer comes back`, async ({
  sandbox,
  alice,
}) => {
  const line = await setUpHosts(sandbox, HOST_NAMES);
  const sessions = [];
  // Gemini CLI is first: whoever asks it is told that it is idle, and does not wait.
  for (const host of ["gemini", "claude", "codex", "opencode"]) sessions.push(await line.open(host, `${host}-shop`));
  const atomic =
    command && (await (await prepareHost(sandbox, { command, setup: ["--extension-dir", extension] })).open("atomic"));

  const answer = alice.ask("gemini-shop", { text: "which branch?" });
  const asks = [];
  for (const [index, session] of sessions.entries()) {
    const call = await readMail(session);
    expect(call.text).toContain("which branch?");
    const [waiting] = await line.waitsFor(session.name);
    expect(call.text).toContain(waiting.messageId);
    asks.unshift({ session, messageId: waiting.messageId });
    call.useIntercom("ask", { to: sessions[index + 1]?.name ?? (atomic ? "atomic" : "alice"), text: "which branch?" });
  }
  if (atomic) {
    const call = await atomic.nextCall();
    expect(call.news).toContain("which branch?");
    call.use("intercom", { action: "reply", message: "main" });
  } else {
    const [{ from, body }] = await alice.awaitMessages(1);
    await alice.reply(from, body, { text: "main" });
  }

  let text = "main";
  for (const { session, messageId } of asks) {
    const call = await session.nextCall();
    expect(call.text).toContain(text);
    text += `, says ${session.host}`;
    call.useIntercom("reply", { messageId, text });
  }
  expect((await answer).content.text).toBe("main, says opencode, says codex, says claude, says gemini");
});
