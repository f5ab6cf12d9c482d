// Which hosts `intercom setup` switches over, and which it leaves to the mirror.
import { existsSync, readFileSync } from "node:fs";
import { join, relative } from "node:path";
import { describe, expect } from "vitest";
import { installBundledHost } from "./support/bundled-host.mjs";
import { installHost, intercom, snapshot, writeTree } from "./support/host.mjs";
import { test } from "./support/sandbox.mjs";

const markerOf = (sandbox) => join(sandbox.intercomDir, "newer-host");
const hasShims = ({ dir }) => existsSync(join(dir, "broker/client.js"));

async function setup(sandbox, ...args) {
  const { stdout, ...end } = await intercom(sandbox, ["setup", ...args]);
  expect(end).toMatchObject({ code: 0, stderr: "" });
  return stdout;
}

async function doctor(sandbox) {
  const { ok, findings } = JSON.parse((await intercom(sandbox, ["doctor", "--json"])).stdout);
  return { ok, host: findings.find(({ topic }) => topic === "host").message };
}

/** Checks that setup gives this cause, and that the marker is then all that differs from `untouched`. */
async function expectMirror(sandbox, cause, { args = [], untouched = snapshot(sandbox.home) } = {}) {
  const printed = await setup(sandbox, ...args);
  expect(printed).toMatch(/Atomic: It keeps its own client and broker, because .* mirrors/);
  expect(printed).toMatch(cause);
  expect(printed).not.toContain("switch them over");
  const marker = relative(sandbox.home, markerOf(sandbox));
  expect(snapshot(sandbox.home)).toEqual({ ...untouched, [marker]: expect.stringMatching(cause) });
}

/** Puts the extension's source beside the host's package, as in its repository. Returns its directory. */
function addSource({ dir }) {
  const source = join(dir, "../../../../intercom");
  writeTree(source, snapshot(dir));
  return source;
}
const addMain = ({ dir }) => writeTree(join(dir, "../../.."), { "src/main.ts": "" });

describe.concurrent("a bundle", () => {
  test.for([
    [{ looseFiles: true }, []],
    [{ looseFiles: false, layout: "standalone binary" }, []],
    [{ looseFiles: true, layout: "pnpm" }, ["--broker-only"]],
  ])("with %j is left to the mirror by setup %j", async ([options, args], { sandbox }) => {
    installBundledHost(sandbox, options);
    const untouched = snapshot(sandbox.home);
    expect(await doctor(sandbox)).toEqual({
      ok: true,
      host: expect.stringMatching(/0\.9\.87 .* is not set up.*bundle/),
    });
    await expectMirror(sandbox, /it loads the bundle index\.bundle\.mjs/, { args });
    expect(await doctor(sandbox)).toEqual({
      ok: true,
      host: expect.stringContaining("keeps its own client and broker"),
    });
    expect(await setup(sandbox, ...args)).toMatch(/keeps its own.*\nAlready set up/);
    await setup(sandbox, "--undo");
    expect(snapshot(sandbox.home)).toEqual(untouched);
  });

  test.for([[[]], [["--broker-only"]]])(
    "that follows setup %j is rid of all that it left",
    async ([args], { sandbox }) => {
      sandbox.write("config.json", '{"group": "red"}');
      const own = snapshot(sandbox.home);
      installHost(sandbox);
      await setup(sandbox, ...args);
      const { root } = installBundledHost(sandbox);
      expect(await doctor(sandbox)).toEqual({
        ok: false,
        host: expect.stringContaining("earlier setup is still in place"),
      });
      const host = Object.entries(snapshot(root)).map(([name, bytes]) => [join("host", name), bytes]);
      await expectMirror(sandbox, /bundle/, { untouched: { ...own, ...Object.fromEntries(host) } });
      expect(await doctor(sandbox)).toMatchObject({ ok: true });
    },
  );

  test("keeps its broker when pi shares its directory", async ({ sandbox }) => {
    sandbox.env.PI_CODING_AGENT_DIR = sandbox.agentDir;
    installBundledHost(sandbox);
    expect(await setup(sandbox, "--host", "atomic,pi")).toContain("pi: It keeps its own client and broker");
    expect(Object.keys(snapshot(sandbox.agentDir))).toEqual(["intercom/newer-host"]);
  });
});

describe.concurrent("a source checkout", () => {
  test.for([false, true])("is left to the mirror (its built copy named: %s)", async (isNamed, { sandbox }) => {
    const host = installHost(sandbox);
    const source = addSource(host);
    addMain(host);
    const args = isNamed ? ["--extension-dir", host.dir] : [];
    await expectMirror(sandbox, new RegExp(`it is a source checkout, and loads ${source}`), { args });
  });

  test("is not said to load the modules in its built copy, which setup takes away", async ({ sandbox }) => {
    const host = installHost(sandbox);
    addSource(host);
    await setup(sandbox);
    addMain(host);
    expect(await doctor(sandbox)).toEqual({ ok: false, host: expect.stringContaining("source checkout") });
    await setup(sandbox);
    expect(hasShims(host)).toBe(false);
    expect(await doctor(sandbox)).toMatchObject({ ok: true });
  });

  test("is switched over, and stays so, if its source is named", async ({ sandbox }) => {
    const host = installHost(sandbox);
    const dir = addSource(host);
    addMain(host);
    await setup(sandbox, "--extension-dir", dir);
    expect([hasShims({ dir }), hasShims(host)]).toEqual([true, false]);
    expect(await setup(sandbox)).toBe("Already set up. Nothing to change.\n");
    expect(await doctor(sandbox)).toEqual({ ok: true, host: expect.stringContaining("set up to load our modules") });
  });
});

describe.concurrent("loose files", () => {
  const client = (members) => `export class IntercomClient {\n${members}\n}\n`;

  test.for([
    ['import {\n  later,\n} from "./broker/client.js";', /new\.ts imports later from/],
    ["import{normalizeGroup as one,normalizeGroups}from'./group.js'", /imports normalizeGroups from/],
    ['import Client, { type SendResult } from "./broker/client.js";', /imports default from/],
    ['import * as group from "./group.js";', /imports all of \.\/group\.js/],
    ['export { normalizeGroups } from "./group.js";', /imports normalizeGroups from/],
    ['export * from "./group.js";', /imports all of/],
    ['const { later } = await import("./broker/spawn.js");', /imports all of/],
    ['import { IntercomClient } from "./broker/client.ts";', /client\.ts, which ours cannot replace/],
    ['await activeClient?.joinGroup("red");', /uses IntercomClient's joinGroup/],
  ])("with %s are left to the mirror", async ([source, cause], { sandbox }) => {
    writeTree(installHost(sandbox).dir, { "new.ts": source });
    await expectMirror(sandbox, cause);
  });

  test.for([
    [{ "deep/er/new.ts": 'import { later } from "../../group.js";' }, /new\.ts imports later/],
    [{ "broker/client.ts": client("\tget groups() {\n\t}"), "new.ts": "const { groups } = peer;" }, /Client's groups/],
    [
      { "reply-tracker.ts": "export class ReplyTracker {\n  snapshot() {}\n}", "new.ts": "asks.snapshot();" },
      /uses ReplyTracker's snapshot/,
    ],
    [{ "probe.ts": 'export { default } from "./built.mjs";' }, /nothing in it imports broker\/client\.js/],
  ])("%j are left to the mirror, and can have our broker", async ([files, cause], { sandbox }) => {
    writeTree(installHost(sandbox).dir, files);
    await expectMirror(sandbox, cause);
    await setup(sandbox, "--broker-only");
    expect(existsSync(markerOf(sandbox))).toBe(false);
    expect(await doctor(sandbox)).toEqual({ ok: true, host: expect.stringContaining("own client, on our broker") });
  });

  test.for([
    {
      "types.ts": 'export type ClientMessage =\n  | { type: "list" }\n  | { id: string; type: "send" | "join_group" };',
    },
    { "broker/client.ts": client('  private join() { write({ type: "join_group" }); }') },
  ])("that send a newer frame do not get our broker: %j", async (files, { sandbox }) => {
    writeTree(installHost(sandbox).dir, files);
    await expectMirror(sandbox, /it sends the frame join_group/, { args: ["--broker-only"] });
  });

  test("that only seem to need more are switched over, and the marker goes", async ({ sandbox }) => {
    const host = installHost(sandbox);
    sandbox.write("newer-host", "");
    writeTree(host.dir, {
      "types.ts": 'export type ClientMessage =\n  | { type: "list" };\n\nexport type Other =\n  | { type: "queued" };',
      "broker/client.ts": client("  private pending = 1;\n  unused() {\n    check(this.pending);\n  }"),
      "new.ts": `
        import type { Later } from "./broker/client.js";
        import type * as types from "./group.ts";
        import { type Other, /* later, */ normalizeGroup } from "./group.js";
        import { later } from "./elsewhere/group.js";
        // import { later } from "./group.js";
        let pending: import("./broker/client.js").Later = check("https://example.com");
        client.on("message", () => client.send("bob", { text: "hi" }));`,
    });
    await setup(sandbox);
    expect([hasShims(host), existsSync(markerOf(sandbox))]).toEqual([true, false]);
  });
});

test("--broker-only heeds the marker of a host that it cannot find", async ({ sandbox }) => {
  await setup(sandbox, "--broker-only");
  sandbox.write("newer-host", "met one");
  expect(await setup(sandbox, "--broker-only")).toContain("says that a newer host is in use");
  expect(snapshot(sandbox.intercomDir)).toEqual({ "newer-host": "met one" });
});

test("setup writes where Atomic reads, whatever INTERCOM_DIR says", async ({ sandbox }) => {
  installHost(sandbox);
  sandbox.env.INTERCOM_DIR = join(sandbox.home, "line");
  expect(await setup(sandbox)).toContain(`Atomic: It does not know INTERCOM_DIR, and uses ${sandbox.intercomDir}`);
  const { brokerCommand } = JSON.parse(readFileSync(join(sandbox.intercomDir, "config.json"), "utf8"));
  expect(sandbox.start(brokerCommand, ["broker"]).pid).toBe(await sandbox.brokerPid());
  expect(existsSync(sandbox.env.INTERCOM_DIR)).toBe(false);
});
