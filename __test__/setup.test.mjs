import { chmodSync, existsSync, lstatSync, mkdirSync, readFileSync, renameSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect } from "vitest";
import { copyPackage, installHost, intercom, LAYOUTS, snapshot, writeTree } from "./support/host.mjs";
import { RUNTIMES, test } from "./support/sandbox.mjs";

const configPath = (sandbox) => join(sandbox.intercomDir, "config.json");
const readConfig = (sandbox) => JSON.parse(readFileSync(configPath(sandbox), "utf8"));
const ownKeys = (sandbox) => ({
  brokerCommand: join(sandbox.intercomDir, "intercom-native-broker"),
  brokerArgs: ["broker"],
});

async function setup(sandbox, args = [], executable) {
  const { stdout, ...end } = await intercom(sandbox, ["setup", ...args], executable);
  expect(end).toMatchObject({ code: 0, stderr: "" });
  return stdout;
}

/** Checks that setup fails with this message and changes nothing. */
async function expectRefusal(sandbox, args, message) {
  const before = snapshot(sandbox.home);
  const { code, stderr } = await intercom(sandbox, ["setup", ...args]);
  expect(stderr).toMatch(message);
  expect(code).toBe(1);
  expect(snapshot(sandbox.home)).toEqual(before);
}

/** Runs the stand-in extension as the host would, with the configured broker command. */
async function probe(sandbox, { dir }) {
  const args = [join(dir, "probe.ts"), readConfig(sandbox).brokerCommand];
  return JSON.parse((await sandbox.start(RUNTIMES.Bun, args).exited).stdout);
}

describe("switching a host", () => {
  test.for(Object.keys(LAYOUTS))(
    "finds the %s layout, only adds files, and undoes them",
    async (layout, { sandbox }) => {
      const host = installHost(sandbox, { layout });
      const before = snapshot(sandbox.home);
      const printed = await setup(sandbox);

      const after = snapshot(sandbox.home);
      expect(after).toMatchObject(before);
      for (const name of Object.keys(after).filter((name) => !(name in before))) expect(printed).toContain(name);
      expect(after).toHaveProperty([join(host.dir, "broker/client.js").slice(sandbox.home.length + 1)]);

      expect(await setup(sandbox)).toBe("Already set up. Nothing to change.\n");
      await setup(sandbox, ["--undo", "--dry-run"]);
      expect(snapshot(sandbox.home)).toEqual(after);
      await setup(sandbox, ["--undo"]);
      expect(snapshot(sandbox.home)).toEqual(before);
      expect(await setup(sandbox, ["--undo"])).toBe("Nothing to undo.\n");
    },
  );

  test.for([
    [true, "resolved", {}],
    [false, "not_found", { idPrefixes: false }],
  ])("a host with idPrefixes %s keeps that on our modules", async ([idPrefixes, kind, keys], { sandbox }) => {
    const host = installHost(sandbox, { idPrefixes });
    sandbox.path = "";
    await setup(sandbox, ["--extension-dir", host.dir]);
    expect(readConfig(sandbox)).toEqual({ ...ownKeys(sandbox), ...keys });
    expect(await probe(sandbox, host)).toEqual({ own: false, kind });
    expect(await sandbox.brokerPid()).toBeGreaterThan(1);
  });

  test("--dry-run prints the changes and makes none", async ({ sandbox }) => {
    installHost(sandbox);
    const before = snapshot(sandbox.home);
    const planned = (await setup(sandbox, ["--dry-run"])).split("\n");
    expect(snapshot(sandbox.home)).toEqual(before);
    expect(existsSync(sandbox.agentDir)).toBe(false);
    expect((await setup(sandbox)).split("\n").slice(0, -2)).toEqual(planned.slice(0, -2));
  });

  test("the host's own modules take over when the package moves or the host changes", async ({ sandbox }) => {
    const host = installHost(sandbox);
    const [first, second] = ["it's $HOME", "moved"].map((name) => join(sandbox.home, name));
    await setup(sandbox, [], copyPackage(first));
    expect(await probe(sandbox, host)).toMatchObject({ own: false });
    renameSync(first, second);
    expect(await probe(sandbox, host)).toMatchObject({ own: true, started: "npx" });

    await setup(sandbox, [], join(second, "target/release/intercom"));
    expect(await probe(sandbox, host)).toMatchObject({ own: false });
    writeTree(host.dir, { "package.json": '{"version":"2.0.0","type":"module"}' });
    expect(await probe(sandbox, host)).toMatchObject({ own: true });
  });

  test("the broker command works from any path, and says what to run once that is gone", async ({ sandbox }) => {
    const place = join(sandbox.home, "it's $(here)");
    await setup(sandbox, ["--broker-only"], copyPackage(place));
    const start = () => sandbox.start(readConfig(sandbox).brokerCommand, ["broker", "/extension/broker/broker.ts"]);
    expect(start().pid).toBe(await sandbox.brokerPid());
    rmSync(place, { recursive: true });
    const { code, stderr } = await start().exited;
    expect(stderr).toContain(`no longer at ${place}`);
    expect(stderr).toContain("`intercom setup`");
    expect(code).toBe(127);
  });

  test("--broker-only leaves the host alone", async ({ sandbox }) => {
    const { root } = installHost(sandbox);
    const before = snapshot(root);
    await setup(sandbox, ["--broker-only"]);
    expect(snapshot(root)).toEqual(before);
    expect(readConfig(sandbox)).toEqual(ownKeys(sandbox));
  });

  test("a host with a file of the same name is refused", async ({ sandbox }) => {
    writeTree(installHost(sandbox).dir, { "broker/client.js": "mine" });
    await expectRefusal(sandbox, [], /client\.js exists, and setup did not write it/);
  });

  test("a missing host is named as the cause", async ({ sandbox }) => {
    await expectRefusal(sandbox, [], /No installed Atomic.*--extension-dir/);
    await expectRefusal(sandbox, ["--extension-dir", sandbox.home], /is not the intercom extension/);
  });

  test("a record from a newer version is left alone", async ({ sandbox }) => {
    sandbox.write("setup.json", '{"format":2}');
    await expectRefusal(sandbox, ["--undo"], /setup\.json: a newer intercom-native/);
  });

  test("a record of format 1 is undone", async ({ sandbox }) => {
    sandbox.write("setup.json", '{"format":1,"hadConfig":true,"extensions":["/gone"]}');
    sandbox.write("config.json.before-setup", "{ }");
    sandbox.write("config.json", JSON.stringify(ownKeys(sandbox)));
    await setup(sandbox, ["--undo"]);
    expect(snapshot(sandbox.intercomDir)).toEqual({ "config.json": "{ }" });
  });
});

describe.concurrent("--undo leaves no config that names a missing file", () => {
  const damage = (sandbox) => sandbox.write("setup.json", '{"format":1,');
  const remove = (name) => (sandbox) => rmSync(join(sandbox.intercomDir, name));
  const setUpAgain = (sandbox) => setup(sandbox);
  const STORIES = {
    "a damaged record": [damage],
    "a damaged record and a new setup": [damage, setUpAgain],
    "a deleted record": [remove("setup.json")],
    "a deleted record and a new setup": [remove("setup.json"), setUpAgain],
  };

  describe.for(['{ "brokerCommand": "bun" }', null])("of %s", (config) => {
    test.for(Object.keys(STORIES))("after %s", async (story, { sandbox }) => {
      installHost(sandbox, { idPrefixes: false });
      if (config) sandbox.write("config.json", config);
      const before = snapshot(sandbox.home);
      await setup(sandbox);
      for (const step of STORIES[story]) await step(sandbox);
      await setup(sandbox, ["--undo"]);
      expect(snapshot(sandbox.home)).toEqual(before);
    });
  });

  test.for([
    ["is setup's own work", (sandbox) => JSON.stringify({ group: "red", ...ownKeys(sandbox) })],
    ["names a command that has gone", () => '{"group": "red", "brokerCommand": "/gone", "brokerArgs": []}'],
    ["is damaged", () => "{"],
  ])("when the copy of the config %s", async ([, copy], { sandbox }) => {
    sandbox.write("config.json", '{"group": "red"}');
    await setup(sandbox, ["--broker-only"]);
    sandbox.write("config.json.before-setup", copy(sandbox));
    await setup(sandbox, ["--undo"]);
    expect(readConfig(sandbox)).toEqual({ group: "red" });
    expect(Object.keys(snapshot(sandbox.intercomDir))).toEqual(["config.json"]);
  });
});

describe("config.json", () => {
  const text = '{\n  "status": "é",\n  "brokerCommand": "bun",\n  "big": 12345678901234567890\n}\n';

  test.for([
    ["plain", text],
    ["a byte-order mark", `\ufeff${text}`],
    ["CRLF and tabs", text.replaceAll("\n", "\r\n").replaceAll("  ", "\t")],
    ["UTF-16", Buffer.from(`\ufeff${text}`, "utf16le")],
    ["a repeated key", text.replace("{", '{"brokerCommand": "first",')],
  ])("with %s keeps its other keys and comes back byte for byte", async ([, bytes], { sandbox }) => {
    sandbox.write("config.json", bytes);
    const before = snapshot(sandbox.home);
    await setup(sandbox, ["--broker-only"]);
    expect(readConfig(sandbox)).toEqual({ ...JSON.parse(text), ...ownKeys(sandbox) });
    expect(readFileSync(configPath(sandbox), "utf8")).toContain('"big": 12345678901234567890');
    await setup(sandbox, ["--undo"]);
    expect(snapshot(sandbox.home)).toEqual(before);
  });

  test.for([
    ['{\n  "a": 1,\n}', /config\.json: .*trailing comma at line 3 column 1/],
    ["[]", /config\.json: not a JSON object/],
    [Buffer.from('{\n"status": "\xe9"}', "latin1"), /config\.json: not UTF-8 text at line 2/],
    ['{"confirmSend": "yes"}', /config\.json: "confirmSend" must be true or false, not "yes"/],
  ])("%s is refused with the place and the cause", async ([bytes, message], { sandbox }) => {
    installHost(sandbox);
    sandbox.write("config.json", bytes);
    await expectRefusal(sandbox, [], message);
  });

  test("undo keeps what the user changed after setup", async ({ sandbox }) => {
    sandbox.write("config.json", '{"brokerCommand": "bun"}');
    await setup(sandbox, ["--broker-only"]);
    sandbox.write("config.json", JSON.stringify({ ...readConfig(sandbox), group: "later" }));
    await setup(sandbox, ["--undo"]);
    expect(readConfig(sandbox)).toEqual({ brokerCommand: "bun", group: "later" });
  });

  test("the legacy file's keys stay in force, and the file stays as it is", async ({ sandbox }) => {
    sandbox.env = { HOME: sandbox.home };
    sandbox.intercomDir = join(sandbox.home, ".atomic/agent/intercom");
    writeTree(sandbox.home, { ".pi/agent/intercom/config.json": '{"group": "old"}' });
    const before = snapshot(sandbox.home);
    await setup(sandbox, ["--broker-only"]);
    expect(readConfig(sandbox)).toEqual({ group: "old", ...ownKeys(sandbox) });
    await setup(sandbox, ["--undo"]);
    expect(snapshot(sandbox.home)).toEqual(before);
  });

  test("a symlink stays a symlink", async ({ sandbox }) => {
    writeTree(sandbox.home, { "dotfiles/config.json": "{}" });
    mkdirSync(sandbox.intercomDir, { recursive: true });
    symlinkSync(join(sandbox.home, "dotfiles/config.json"), configPath(sandbox));
    await setup(sandbox, ["--broker-only"]);
    expect(lstatSync(configPath(sandbox)).isSymbolicLink()).toBe(true);
    expect(readConfig(sandbox)).toEqual(ownKeys(sandbox));
  });
});

test("a directory that may not be written is named, by the broker and by setup, which takes back its changes", async ({
  sandbox,
}) => {
  const host = installHost(sandbox);
  const executable = copyPackage(join(sandbox.home, "package"));
  // Root may write anywhere, so under root the commands run as nobody.
  const user = process.getuid() === 0 ? { uid: 65534, gid: 65534 } : {};
  const run = (...args) => sandbox.start(executable, args, user).exited;
  mkdirSync(sandbox.agentDir, { mode: 0o555 });
  chmodSync(sandbox.home, 0o755);
  const denied = (path) => ({ code: 1, stderr: expect.stringMatching(new RegExp(`${path}: permission denied`, "i")) });
  expect(await run("broker")).toMatchObject(denied(sandbox.intercomDir));

  chmodSync(sandbox.agentDir, 0o777);
  chmodSync(host.dir, 0o555);
  sandbox.defer(() => chmodSync(host.dir, 0o755));
  const before = snapshot(sandbox.home);
  expect(await run("setup", "--extension-dir", host.dir)).toMatchObject(denied(join(host.dir, "intercom-native.cjs")));
  expect(snapshot(sandbox.home)).toEqual(before);
});
