import { existsSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect } from "vitest";
import { installHost, intercom, snapshot, writeTree } from "./support/host.mjs";
import { connectPi } from "./support/pi.mjs";
import { names } from "./support/records.mjs";
import { test } from "./support/sandbox.mjs";

const readConfig = ({ intercomDir }) => JSON.parse(readFileSync(join(intercomDir, "config.json"), "utf8"));

async function setup(sandbox, ...args) {
  const { stdout, ...end } = await intercom(sandbox, ["setup", ...args]);
  expect(end).toMatchObject({ code: 0, stderr: "" });
  return stdout;
}

/** A second sandbox for pi, which `sandbox` knows by pi's variable while Atomic's names its own directory. */
function besideAtomic(sandbox) {
  const pi = sandbox.another("pi's agent");
  sandbox.env.PI_CODING_AGENT_DIR = pi.agentDir;
  return pi;
}

/** Starts the configured broker as pi-intercom does: with its script as the last argument, and pi's variable set. */
async function startAsPi(pi, env) {
  const { brokerCommand, brokerArgs } = readConfig(pi);
  const options = { env: { ...env, PI_CODING_AGENT_DIR: pi.agentDir } };
  expect(pi.start(brokerCommand, [...brokerArgs, "/extension/broker/broker.ts"], options).pid).toBe(
    await pi.brokerPid(),
  );
}

describe.concurrent("setup --pi", () => {
  test("changes only pi's directory, keeps its keys, and is undone byte for byte", async ({ sandbox }) => {
    const pi = besideAtomic(sandbox);
    installHost(sandbox);
    pi.write("config.json", '{\r\n\t"stableId": "é",\r\n\t"brokerCommand": "bun"\r\n}');
    const [atomicBefore, before] = [snapshot(sandbox.home), snapshot(pi.home)];

    expect(await setup(sandbox, "--pi")).toContain(join(pi.intercomDir, "config.json"));
    expect(readConfig(pi)).toMatchObject({ stableId: "é", brokerCommand: expect.stringContaining(pi.intercomDir) });
    expect(snapshot(sandbox.home)).toEqual(atomicBefore);
    expect(await setup(sandbox, "--pi")).toBe("Already set up. Nothing to change.\n");
    await setup(sandbox, "--pi", "--undo");
    expect(snapshot(pi.home)).toEqual(before);
    expect(await setup(sandbox, "--pi", "--undo")).toBe("Nothing to undo.\n");
  });

  test("without pi's variable it uses ~/.pi/agent", async ({ sandbox }) => {
    await setup(sandbox, "--pi");
    const intercomDir = join(sandbox.home, ".pi/agent/intercom");
    expect(readConfig({ intercomDir }).brokerCommand).toContain(intercomDir);
    expect(existsSync(sandbox.agentDir)).toBe(false);
    await setup(sandbox, "--pi", "--undo");
    expect(snapshot(sandbox.home)).toEqual({});
  });

  test("--json lists the changes, and --dry-run makes none", async ({ sandbox }) => {
    const pi = besideAtomic(sandbox);
    const report = async (...args) => JSON.parse(await setup(sandbox, "--pi", "--json", ...args));
    const planned = await report("--dry-run");
    expect(planned).toEqual({
      changes: expect.arrayContaining([expect.stringContaining("config.json")]),
      dryRun: true,
    });
    expect(existsSync(pi.agentDir)).toBe(false);
    expect(await report()).toEqual({ ...planned, dryRun: false });
    expect(await report()).toEqual({ changes: [], dryRun: false });

    const after = snapshot(pi.home);
    const undoing = await report("--undo", "--dry-run");
    expect(snapshot(pi.home)).toEqual(after);
    expect(await report("--undo")).toEqual({ ...undoing, dryRun: false });
  });

  test("a broken config.json is refused and left alone", async ({ sandbox }) => {
    const pi = besideAtomic(sandbox);
    writeTree(pi.intercomDir, { "config.json": "{,}" });
    const { code, stderr } = await intercom(sandbox, ["setup", "--pi"]);
    expect({ code, stderr }).toEqual({ code: 1, stderr: expect.stringMatching(/config\.json: .*line 1/) });
    expect(snapshot(pi.intercomDir)).toEqual({ "config.json": "{,}" });
  });

  test("the broker serves pi's directory while Atomic's variable names another", async ({ sandbox }) => {
    const pi = besideAtomic(sandbox);
    await setup(sandbox, "--pi");
    await startAsPi(pi, sandbox.env);
    await connectPi(pi, "pia");
    expect(existsSync(sandbox.agentDir)).toBe(false);
    expect((await intercom(sandbox, ["list", "--agent-dir", pi.agentDir])).stdout).toMatch(/^pia\tpia-id\tdefault\t/);
  });

  test("in a directory shared with Atomic it leaves Atomic switched over", async ({ sandbox }) => {
    sandbox.env.PI_CODING_AGENT_DIR = sandbox.agentDir;
    const { root } = installHost(sandbox, { idPrefixes: false });
    const before = snapshot(sandbox.home);
    await setup(sandbox);
    const [host, config] = [snapshot(root), readConfig(sandbox)];
    await setup(sandbox, "--pi");
    expect([snapshot(root), readConfig(sandbox)]).toEqual([host, config]);
    await setup(sandbox, "--undo");
    expect(snapshot(sandbox.home)).toEqual(before);
  });
});

test("pi starts the broker through a linked intercom directory, and meets Atomic there", async ({ sandbox }) => {
  const pi = sandbox.another();
  await setup(sandbox, "--broker-only");
  mkdirSync(pi.agentDir);
  symlinkSync(sandbox.intercomDir, pi.intercomDir);
  await startAsPi(pi, { HOME: pi.home });
  const pia = await connectPi(pi, "pia");
  await sandbox.connect("alice");
  expect(names(await pia.list())).toEqual(["pia", "alice"]);
});
