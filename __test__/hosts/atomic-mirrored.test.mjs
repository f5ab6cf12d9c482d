// HOST_ATOMIC_UNSWITCHED starts an Atomic on which `intercom setup` has never been run.
import { describe, expect } from "vitest";
import { prepareHost } from "../support/agents.mjs";
import { eventually } from "../support/assertions.mjs";
import { startServer } from "../support/mcp.mjs";
import { ownPid } from "../support/other-broker.mjs";
import { test } from "../support/sandbox.mjs";

const { HOST_ATOMIC_UNSWITCHED: command } = process.env;

async function startClaude(sandbox) {
  const claude = await startServer(sandbox, ["mcp", "--as", "claude"]);
  await eventually(() => claude.call("list"));
  return claude;
}

describe.runIf(command)("an Atomic that was never switched over", () => {
  test.for(["before", "after"])(
    "started %s our broker, and an MCP session ask each other",
    async (order, { sandbox }) => {
      const host = await prepareHost(sandbox, { command });
      let claude = order === "after" && (await startClaude(sandbox));
      const worker = host.launch("worker");
      let call = await worker.prompt();
      const use = async (args) => {
        call.use("intercom", args);
        call = await worker.nextCall();
        return call.news;
      };
      await use({ action: "list" });
      claude ||= await startClaude(sandbox);
      expect((await sandbox.brokerPid()) === ownPid(sandbox)).toBe(order === "after");
      await eventually(async () => expect(await use({ action: "list" })).toContain("claude"));

      const answer = use({ action: "ask", to: "claude", message: "which branch?" });
      await claude.awaitUnread(1);
      const [ask] = (await claude.call("inbox")).messages;
      expect(ask).toMatchObject({ text: "which branch?", from: { name: "worker" } });
      await claude.call("reply", { messageId: ask.id, text: "db-v2" });
      expect(await answer).toContain("db-v2");
      call.say();

      const reply = claude.call("ask", { to: "worker", text: "is it green?" });
      call = await worker.nextCall();
      expect(call.news).toContain("is it green?");
      await use({ action: "reply", message: "all green" });
      expect(JSON.stringify(await reply)).toContain("all green");

      await use({ action: "send", to: "claude", message: "for later" });
      await claude.awaitUnread(1);
      await claude.kill();
      process.kill(ownPid(sandbox), "SIGKILL");
      expect(await (await startClaude(sandbox)).takeTexts()).toEqual(["for later"]);
    },
  );
});
