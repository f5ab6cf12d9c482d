// What docs/sandboxes.md says of Codex's sandbox, with that page's own settings.

import { once } from "node:events";
import { readFileSync, statSync } from "node:fs";
import { createServer } from "node:net";
import { delimiter, dirname, join } from "node:path";
import { expect } from "vitest";
import { answerAsks, expectListed, quote, startProgram } from "../support/cli.mjs";
import { writeTree } from "../support/host.mjs";
import { EXECUTABLE, projectPath, test } from "../support/sandbox.mjs";
import { prompt } from "../support/terminals.mjs";
import { prepareHosts } from "./support/index.mjs";

const PAGE = readFileSync(projectPath("docs/sandboxes.md"), "utf8");
const [RULE, PROFILE, NETWORK] = [...PAGE.matchAll(/^```(?:starlark|toml)\n([\s\S]*?)^```$/gm)].map(([, code]) => code);

const DENIAL = /denied|not permitted/i;

/** Codex, with `intercom` on its PATH. `edit` changes its config.toml. */
async function prepareCodex(sandbox, edit = (config) => config) {
  const hosts = await prepareHosts(sandbox, ["codex"]);
  hosts.env.PATH = [dirname(EXECUTABLE), hosts.env.PATH].join(delimiter);
  const cwd = hosts.project("project");
  const config = readFileSync(join(sandbox.home, ".codex/config.toml"), "utf8");
  writeTree(sandbox.home, {
    ".codex/config.toml": edit(config),
    // Codex runs a login shell, which sets its own PATH.
    ".bash_profile": `PATH=${quote(hosts.env.PATH)}`,
  });
  return {
    runSandboxed: (...command) =>
      startProgram(sandbox, "codex", ["sandbox", "--", ...command], { cwd, env: hosts.env }).exited,

    /** Opens a session. The result has its model run a shell command, and gives what the model is then shown. */
    async openShell() {
      const session = await hosts.open("codex");
      let call = await prompt(session);
      return async (command) => {
        call.runShell(command);
        call = await session.nextCall();
        return call.text;
      };
    },
  };
}

/** The tests' config.toml has a `[features]` of its own, whose keys move to the profile's. */
function withProfile(config, profile = PROFILE) {
  const [features] = config.match(/^\[features\]\n(.+\n)+/m);
  const rest = config.replace(features, "");
  return rest.replace(/^sandbox_mode.*\n/m, profile.replace("[features]\n", features));
}

test("by default a command is denied, says so, and harms nothing", async ({ sandbox, alice }) => {
  const sockets = () => ["native.sock", "broker.sock"].map((name) => statSync(join(sandbox.intercomDir, name)).ino);
  const before = sockets();
  const writable = `default_permissions = "writable"
    [features]
    [permissions.writable]
    extends = ":workspace"
    filesystem = { ${JSON.stringify(sandbox.agentDir)} = "write" }\n`;
  const codex = await prepareCodex(sandbox, (config) => withProfile(config, writable));
  expect(await codex.runSandboxed("touch", join(sandbox.intercomDir, "written"))).toMatchObject({ code: 0 });

  const { code, stderr } = await codex.runSandboxed("intercom", "list");
  expect(stderr).toMatch(DENIAL);
  expect(stderr).toMatch(/sandbox/);
  expect(code).toBe(1);
  expect(sockets()).toEqual(before);
  await expectListed(sandbox, "alice", { id: alice.sessionId, connected: true });
});

test("the rule lets the model's commands out, but not a script or `listen`", async ({ sandbox, alice }) => {
  answerAsks(alice, ({ text }) => ({ text: `alice read ${text}` }));
  const codex = await prepareCodex(sandbox);
  writeTree(sandbox.home, { ".codex/rules/intercom.rules": RULE, "projects/project/script": "intercom list" });
  const run = await codex.openShell();
  expect(await run("intercom ask alice 'two words'")).toContain("alice read two words");
  expect(await run("sh script")).toMatch(DENIAL);
  expect(await run("intercom listen --as me")).toMatch(DENIAL);
});

test("the profile lets a script join, and keeps the network closed", async ({ sandbox, alice }) => {
  answerAsks(alice, ({ text }) => ({ text: `alice read ${text}` }));
  const codex = await prepareCodex(sandbox, withProfile);
  const listing = await codex.runSandboxed("intercom", "list");
  expect(listing).toMatchObject({ code: 0, stdout: expect.stringContaining("alice") });

  const server = createServer((socket) => socket.end());
  sandbox.defer(() => server.close());
  await once(server.listen(0, "127.0.0.1"), "listening");
  const connect = await codex.runSandboxed("bash", "-c", `: </dev/tcp/127.0.0.1/${server.address().port}`);
  expect(connect).toMatchObject({ code: 1, stderr: expect.stringContaining("refused") });

  writeTree(sandbox.home, { "projects/project/script": "echo this | intercom ask alice" });
  const run = await codex.openShell();
  expect(await run("sh script")).toContain("alice read this");
});

test("under the profile, a command cannot start a broker, and names the directory", async ({ sandbox }) => {
  // The workspace profile may write the temporary directory, in which a test's home lies.
  const closed = `${PROFILE}[permissions.intercom.filesystem]\n${JSON.stringify(sandbox.agentDir)} = "read"\n`;
  sandbox.write("config.json", "{}");
  const codex = await prepareCodex(sandbox, (config) => withProfile(config, closed));
  const { code, stderr } = await codex.runSandboxed("intercom", "send", "alice", "hi");
  expect(stderr).toContain(sandbox.intercomDir);
  expect(code).toBe(1);
});

test("allowing the one socket is not enough on Linux", async ({ sandbox, broker: _, skip }) => {
  skip(process.platform !== "linux", "Codex has another sandbox here");
  const allowed = `unix_sockets = { ${JSON.stringify(join(sandbox.intercomDir, "native.sock"))} = "allow" }`;
  const codex = await prepareCodex(sandbox, (config) =>
    withProfile(config, PROFILE.replace(/^dangerously.*/m, allowed)),
  );
  expect(await codex.runSandboxed("intercom", "list")).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(DENIAL),
  });
});

test("network access lets a script join", async ({ sandbox, alice }) => {
  answerAsks(alice, ({ text }) => ({ text: `alice read ${text}` }));
  const codex = await prepareCodex(sandbox, (config) => `${config}\n${NETWORK}`);
  writeTree(sandbox.home, { "projects/project/script": "echo this | intercom ask alice" });
  const run = await codex.openShell();
  expect(await run("sh script")).toContain("alice read this");
});
