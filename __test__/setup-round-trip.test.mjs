// What `intercom setup` writes must run. No symlink, file mode or Unix shell is needed here, so Windows runs this too.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { expectListed, json, output } from "./support/cli.mjs";
import { snapshot, writeTree } from "./support/host.mjs";
import { startServer } from "./support/mcp.mjs";
import { IS_WINDOWS, test } from "./support/sandbox.mjs";

const USERS_FILES = {
  ".claude/settings.json": '{"theme":"dark"}',
  ".codex/config.toml": '# mine\r\nmodel = "o"\r\n',
  ".gemini/settings.json": "{}",
  ".config/opencode/opencode.json": "{}",
};

/** No real host is to be found. */
const ALONE = { env: { PATH: "" } };
const readJson = (...path) => JSON.parse(readFileSync(join(...path), "utf8"));

test("sets up four hosts once, and --undo restores every byte", async ({ sandbox }) => {
  writeTree(sandbox.home, USERS_FILES);
  const before = snapshot(sandbox.home);
  expect(await output(sandbox, ["setup"], ALONE)).toMatch(/Claude Code: .*Codex: .*Gemini CLI: .*opencode: /s);
  expect(await json(sandbox, ["setup"], ALONE)).toMatchObject([{ changes: [] }]);
  await output(sandbox, ["setup", "--undo"], ALONE);
  expect(snapshot(sandbox.home)).toEqual(before);
});

test.for([
  ["claude", ".claude/skills/intercom/.mcp.json"],
  ["codex", ".codex/intercom-marketplace/intercom/.mcp.json"],
  ["gemini", ".gemini/extensions/intercom/gemini-extension.json"],
])("the server that it names for %s joins and sends", async ([host, manifest], { sandbox, alice }) => {
  writeTree(sandbox.home, USERS_FILES);
  await output(sandbox, ["setup", "--host", host], ALONE);
  const { command, args } = readJson(sandbox.home, manifest).mcpServers.intercom;
  const server = await startServer(sandbox, args, { command });
  await server.call("send", { to: "alice", text: "hi" });
  expect(await alice.awaitMessages(1)).toMatchObject([{ from: { name: expect.stringMatching(`^${host}-`) } }]);
});

test("the broker command that it names starts a broker", async ({ sandbox }) => {
  await output(sandbox, ["setup", "--broker-only"], ALONE);
  const { brokerCommand, brokerArgs } = readJson(sandbox.intercomDir, "config.json");
  // Node runs a batch file only through a shell.
  if (IS_WINDOWS) sandbox.start(`"${brokerCommand}" ${brokerArgs.join(" ")}`, [], { shell: true });
  else sandbox.start(brokerCommand, brokerArgs);
  const pid = await sandbox.brokerPid();
  await sandbox.connect("alice");
  await expectListed(sandbox, "alice", { connected: true });
  expect(await sandbox.brokerPid()).toBe(pid);
});
