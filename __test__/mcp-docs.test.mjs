import { readFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { expect, vi } from "vitest";
import { intercom, writeTree } from "./support/host.mjs";
import { fire, startServer, test } from "./support/mcp.mjs";
import { EXECUTABLE, projectPath } from "./support/sandbox.mjs";

const PAGE = readFileSync(projectPath("docs/mcp.md"), "utf8");
const PATH = dirname(EXECUTABLE) + delimiter + process.env.PATH;

const codeBlocks = (text) => [...text.matchAll(/^```\w+\n(.*?)^```/gms)].map(([, code]) => code);
const blocksUnder = (heading) => codeBlocks(PAGE.split(/^#+ /m).find((part) => part.startsWith(`${heading}\n`)));

/** A table of the TOML whose values are also JSON. */
function tomlTable(text, name) {
  const [heading, ...lines] = text.trim().split("\n");
  expect(heading).toBe(`[${name}]`);
  return Object.fromEntries(lines.map((line) => line.split(" = ")).map(([key, value]) => [key, JSON.parse(value)]));
}

/** For each host, what it reads from the blocks under its heading. */
const HOSTS = {
  "Claude Code": (mcp, settings, local) => ({
    ...JSON.parse(mcp).mcpServers.intercom,
    ...JSON.parse(settings),
    rewake: JSON.parse(local).hooks.Stop[0].hooks[0],
  }),
  "Codex CLI": (config, hooks) => ({ ...tomlTable(config, "mcp_servers.intercom"), ...JSON.parse(hooks) }),
  "Gemini CLI": (settings) => ({ ...JSON.parse(settings).mcpServers.intercom, hooks: JSON.parse(settings).hooks }),
  opencode: (config, plugin) => {
    const [command, ...args] = JSON.parse(config).mcp.intercom.command;
    return { command, args, plugin };
  },
};

/** Starts a host's server as its section says. */
async function setUp(sandbox, heading) {
  const { command, args, ...rest } = HOSTS[heading](...blocksUnder(heading));
  vi.stubEnv("PATH", PATH);
  const host = await startServer(sandbox, args, { command });
  return { host, name: (await host.call("list")).self.name, ...rest };
}

test("every block is a synopsis or belongs to a host", async ({ sandbox }) => {
  const synopses = ["MCP", "Hooks"].flatMap(blocksUnder);
  const examples = Object.entries(HOSTS).flatMap(([heading, read]) => blocksUnder(heading).slice(0, read.length));
  expect([...synopses, ...examples]).toEqual(codeBlocks(PAGE));
  for (const synopsis of synopses) {
    const { stdout } = await intercom(sandbox, [synopsis.split(" ")[1], "--help"]);
    for (const flag of synopsis.match(/--[\w-]+/g)) expect(stdout).toContain(flag);
  }
});

test.for(["Claude Code", "Codex CLI", "Gemini CLI"])("%s: each hook gets mail", async (heading, { sandbox, alice }) => {
  const { host, name, hooks } = await setUp(sandbox, heading);
  for (const [event, [matcher]] of Object.entries(hooks)) {
    await alice.send(name, { text: `mail at ${event}`, confirm: true });
    const end = await fire(sandbox.start("sh", ["-c", matcher.hooks[0].command]), { hook_event_name: event });
    expect(end).toMatchObject({ code: 0, stdout: expect.stringContaining(`mail at ${event}`) });
  }
  expect(await host.takeTexts()).toEqual([]);
});

test("Claude Code: the waking hook exits with 2, and mail on stderr", async ({ sandbox, alice }) => {
  const { name, rewake } = await setUp(sandbox, "Claude Code");
  const end = fire(sandbox.start("sh", ["-c", rewake.command]), { hook_event_name: "Stop" });
  await alice.send(name, { text: "wake up" });
  expect(await end).toMatchObject({ code: 2, stderr: expect.stringContaining("wake up") });
});

test("opencode: the plugin prompts the main session with mail", async ({ sandbox, alice }) => {
  const { name, plugin } = await setUp(sandbox, "opencode");
  writeTree(sandbox.home, { "plugin.mjs": plugin });
  const { Intercom } = await import(join(sandbox.home, "plugin.mjs"));
  const prompts = [];
  const session = {
    get: async ({ path }) => ({ data: { parentID: path.id === "child" ? "main" : undefined } }),
    promptAsync: async ({ path, body }) => prompts.push([path.id, body.parts[0].text]),
  };
  const hooks = await Intercom({ client: { session } });
  const idle = () => hooks.event({ event: { type: "session.idle", properties: { sessionID: "main" } } });

  await idle();
  await alice.send(name, { text: "while busy", confirm: true });
  for (const sessionID of ["child", "main"]) await hooks["tool.execute.after"]({ sessionID });
  await alice.send(name, { text: "at the end", confirm: true });
  await idle();
  expect(prompts).toEqual(["while busy", "at the end"].map((text) => ["main", expect.stringContaining(text)]));
});
