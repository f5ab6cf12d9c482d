// `intercom setup` and `doctor` for Claude Code, Codex, Gemini CLI and opencode.
import {
  appendFileSync,
  chmodSync,
  cpSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { describe, expect } from "vitest";
import { intercom, startProgram } from "./support/cli.mjs";
import { snapshot, writeTree } from "./support/host.mjs";
import { startServer } from "./support/mcp.mjs";
import { EXECUTABLE, test } from "./support/sandbox.mjs";

const USERS_FILES = {
  ".claude/settings.json": '{"theme":"dark"}',
  ".claude/skills/mine/SKILL.md": "mine",
  ".codex/config.toml": '# mine\nmodel = "o"\n\n[plugins."other@market"]\nenabled = true\n',
  ".gemini/settings.json": "{}",
  ".config/opencode/opencode.json": "{}",
};

/** Only the hosts that a test has put in the sandbox are found. */
const alone = (sandbox, env) => ({
  env: { PATH: join(sandbox.home, "bin"), ...env },
});
const run = (sandbox, ...args) => intercom(sandbox, args, alone(sandbox));
const read = (sandbox, path) => readFileSync(join(sandbox.home, path), "utf8");
const tree = (sandbox) => readdirSync(sandbox.home, { recursive: true }).sort();

async function finding(sandbox, topic) {
  return JSON.parse((await run(sandbox, "doctor", "--json")).stdout).findings.find((it) => it.topic === topic);
}

describe("setup", () => {
  test("sets up every host that it finds, once, and --undo restores all", async ({ sandbox }) => {
    writeTree(sandbox.home, USERS_FILES);
    const [files, names] = [snapshot(sandbox.home), tree(sandbox)];
    expect((await run(sandbox, "setup", "--dry-run")).stdout).toContain("Dry run");
    expect(tree(sandbox)).toEqual(names);

    const { code, stdout } = await run(sandbox, "setup");
    expect(code).toBe(0);
    const changed = Object.entries(snapshot(sandbox.home)).filter(([name, bytes]) => files[name] !== bytes);
    for (const [name] of changed) expect(stdout).toContain(join(sandbox.home, name));
    expect(changed.map(([name]) => name).filter((name) => name in files)).toEqual([".codex/config.toml"]);
    expect(stdout).toMatch(/Claude Code: .*\nCodex: .*hooks.*\nGemini CLI: .*\nopencode: /);
    expect((await run(sandbox, "setup")).stdout).toBe("Already set up. Nothing to change.\n");

    await run(sandbox, "setup", "--undo");
    expect([snapshot(sandbox.home), tree(sandbox)]).toEqual([files, names]);
    expect((await run(sandbox, "setup", "--undo")).stdout).toBe("Nothing to undo.\n");
  });

  test("finds a host by its command, and by the variable that moves its directory", async ({ sandbox }) => {
    writeTree(sandbox.home, { "bin/gemini": "", "elsewhere/config.toml": "" });
    chmodSync(join(sandbox.home, "bin/gemini"), 0o755);
    await intercom(sandbox, ["setup"], alone(sandbox, { CODEX_HOME: join(sandbox.home, "elsewhere") }));
    expect(readdirSync(sandbox.home).sort()).toEqual([".gemini", "bin", "elsewhere"]);
    expect(read(sandbox, "elsewhere/config.toml")).toContain("intercom@intercom");
  });

  test.for([
    [
      ["--host", "claude", "--host", "Gemini"],
      [".claude", ".gemini"],
    ],
    [
      ["--host", "codex,opencode"],
      [".codex", ".config"],
    ],
    [["--broker-only"], ["agent"]],
  ])("%j narrows it", async ([flags, dirs], { sandbox }) => {
    writeTree(sandbox.home, USERS_FILES);
    const { changes } = JSON.parse((await run(sandbox, "setup", "--json", ...flags)).stdout);
    expect([...new Set(changes.map((line) => line.split(sandbox.home)[1].split("/")[1]))]).toEqual(dirs);
  });

  test("leaves a host whose files are in the way as it was, and sets up the others", async ({ sandbox }) => {
    writeTree(sandbox.home, {
      ...USERS_FILES,
      ".codex/config.toml": "model = ",
      ".claude/skills/intercom/.mcp.json": "mine",
    });
    const before = [".codex", ".claude"].map((dir) => snapshot(join(sandbox.home, dir)));
    const { code, stdout, stderr } = await run(sandbox, "setup");
    expect(code).toBe(1);
    expect(stderr).toMatch(/Claude Code is as it was.*\.mcp\.json exists.*Codex is as it was.*config\.toml.*line 1/s);
    expect(stdout).toContain("gemini-extension.json");
    await run(sandbox, "setup", "--undo");
    expect([".codex", ".claude"].map((dir) => snapshot(join(sandbox.home, dir)))).toEqual(before);
  });

  test.for([
    ["CRLF", 'model = "o"\r\n\r\n[tui]\r\nx = 1\r\n'],
    ["a BOM", '\ufeffmodel = "o"\n'],
    ["no last line end", 'model = "o"'],
    ["a last comment", 'model = "o"\n# the end\n'],
    ["dotted keys", 'plugins."a@b".enabled = true\n'],
    ["an inline table", 'plugins = { "a@b" = { enabled = true } }\n'],
  ])("a config.toml with %s comes back byte for byte", async ([, config], { sandbox }) => {
    writeTree(sandbox.home, { ".codex/config.toml": config });
    expect(await run(sandbox, "setup")).toMatchObject({ code: 0 });
    expect((await run(sandbox, "setup")).stdout).toContain("Nothing to change");
    await run(sandbox, "setup", "--undo");
    expect(read(sandbox, ".codex/config.toml")).toBe(config);
  });

  test("--undo takes Codex's trust in our hooks along, and keeps what was added since", async ({ sandbox }) => {
    writeTree(sandbox.home, { ".codex/config.toml": 'model = "o"\n' });
    await run(sandbox, "setup");
    const trust =
      '\n[hooks.state]\n\n[hooks.state."intercom@intercom:hooks/hooks.json:stop:0:0"]\ntrusted_hash = "h"\n';
    appendFileSync(join(sandbox.home, ".codex/config.toml"), `${trust}\n[tui]\nx = 1\n`);
    expect(await finding(sandbox, "codex")).toMatchObject({ ok: true });
    await run(sandbox, "setup", "--undo");
    expect(read(sandbox, ".codex/config.toml")).toBe('model = "o"\n\n[tui]\nx = 1\n');
  });

  test("names the executable, whatever its path, and its hooks do nothing once that is gone", async ({ sandbox }) => {
    const dir = join(sandbox.home, "it's a `dir` $HOME");
    mkdirSync(dir);
    cpSync(EXECUTABLE, join(dir, "intercom"));
    await startProgram(sandbox, join(dir, "intercom"), ["setup", "--host", "claude"], alone(sandbox)).exited;
    const plugin = (file) => JSON.parse(read(sandbox, `.claude/skills/intercom/${file}`));
    const { command, args } = plugin(".mcp.json").mcpServers.intercom;
    const server = await startServer(sandbox, args, { command, env: { HOME: sandbox.home } });
    expect((await server.call("list")).self.name).toMatch(/^claude-/);
    await sandbox.brokerPid();

    const [{ hooks }] = plugin("hooks/hooks.json").hooks.PreToolUse;
    const input = JSON.stringify({ hook_event_name: "PreToolUse", tool_name: "mcp__plugin_intercom_intercom__list" });
    const hook = () => startProgram(sandbox, "sh", ["-c", hooks[0].command], { input }).exited;
    expect((await hook()).stdout).toContain("allow");
    rmSync(dir, { recursive: true });
    expect(await hook()).toMatchObject({ code: 0, stdout: "", stderr: "" });
  });
});

describe.concurrent("with INTERCOM_DIR", () => {
  /** Each host's server and hook, as it reads them from the plugin. */
  const fromFiles = (servers, hooks) => (sandbox) => ({
    ...JSON.parse(read(sandbox, servers)).mcpServers.intercom,
    hook: Object.values(JSON.parse(read(sandbox, hooks)).hooks)[0][0].hooks[0].command,
  });
  const CODEX = ".codex/plugins/cache/intercom/intercom/1.0.0";
  const PLUGINS = {
    claude: fromFiles(".claude/skills/intercom/.mcp.json", ".claude/skills/intercom/hooks/hooks.json"),
    codex: fromFiles(`${CODEX}/.mcp.json`, `${CODEX}/hooks/hooks.json`),
    gemini: fromFiles(
      ".gemini/extensions/intercom/gemini-extension.json",
      ".gemini/extensions/intercom/hooks/hooks.json",
    ),
  };

  /** Sets a host up for the directory of a second sandbox. After `spy`, the executable only notes how it is run. */
  async function setUpFor(sandbox, host) {
    const line = sandbox.another("it's $HOME");
    const executable = join(sandbox.home, "intercom");
    cpSync(EXECUTABLE, executable);
    const options = alone(sandbox, { INTERCOM_DIR: line.intercomDir });
    expect(await startProgram(sandbox, executable, ["setup", "--host", host], options).exited).toMatchObject({
      code: 0,
    });
    const spy = () => {
      rmSync(executable);
      writeFileSync(executable, `#!/bin/sh\necho "$INTERCOM_DIR $*" >> "${sandbox.home}/seen"\n`, { mode: 0o755 });
    };
    return { line, spy };
  }

  test.for(Object.keys(PLUGINS))("the server and the hooks of %s reach that directory", async (host, { sandbox }) => {
    const { line, spy } = await setUpFor(sandbox, host);
    const { command, args, env, hook } = PLUGINS[host](sandbox);
    const server = await startServer(sandbox, args, { command, env: { HOME: sandbox.home, ...env } });
    await server.call("list");
    expect(await line.brokerPid()).toBeGreaterThan(1);
    expect(existsSync(sandbox.intercomDir)).toBe(false);
    spy();
    await startProgram(sandbox, "sh", ["-c", hook]).exited;
    expect(read(sandbox, "seen")).toBe(`${line.intercomDir} hook ${host}\n`);
  });

  test("those of opencode do", async ({ sandbox }) => {
    const { line, spy } = await setUpFor(sandbox, "opencode");
    spy();
    writeTree(sandbox.home, { ".config/opencode/package.json": '{"type":"module"}' });
    const script = `const { Intercom } = await import("./.config/opencode/plugins/intercom.js");
      const config = {};
      await (await Intercom({ directory: "." })).config(config);
      console.log(JSON.stringify(config.mcp.intercom));`;
    const { stdout } = await startProgram(sandbox, process.execPath, ["--input-type=module", "-e", script, "run"])
      .exited;
    expect(JSON.parse(stdout).environment).toEqual({ INTERCOM_DIR: line.intercomDir });
    expect(read(sandbox, "seen")).toBe(`${line.intercomDir} hook opencode\n`);
  });
});

test("doctor checks each host, and names the fix", async ({ sandbox }) => {
  const problem = (fix) => ({ ok: false, fix: expect.stringContaining(fix) });
  writeTree(sandbox.home, USERS_FILES);
  expect(await finding(sandbox, "claude")).toMatchObject({
    ok: true,
    message: expect.stringContaining("is not set up"),
  });
  await run(sandbox, "setup");
  for (const host of ["claude", "gemini", "opencode"]) {
    expect(await finding(sandbox, host)).toMatchObject({ ok: true, message: expect.stringContaining("is set up") });
  }
  expect(await finding(sandbox, "codex")).toMatchObject(problem("trust the hooks"));

  rmSync(join(sandbox.home, ".gemini/policies/intercom.toml"));
  expect(await finding(sandbox, "gemini")).toMatchObject(problem("intercom setup --host gemini"));
  writeTree(sandbox.home, { ".claude/settings.json": '{"disableAllHooks":true}' });
  expect(await finding(sandbox, "claude")).toMatchObject(problem("disableAllHooks"));
  writeTree(sandbox.home, { ".codex/config.toml": read(sandbox, ".codex/config.toml").replaceAll("true", "false") });
  expect((await run(sandbox, "setup", "--host", "codex")).stdout).toContain("Nothing to change");
  expect(await finding(sandbox, "codex")).toMatchObject(problem("enabled = true"));
});
