import { execFileSync } from "node:child_process";
import { existsSync, readdirSync, renameSync, rmSync, statSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { getBrokerSocketPath, getIntercomDirPath } from "intercom-native";
import { describe, expect, vi } from "vitest";
import { eventually } from "./support/assertions.mjs";
import { commandLine, inbox, intercom, listed, output, startProgram } from "./support/cli.mjs";
import { connectOld } from "./support/clients.mjs";
import { expectGroup, ownPid } from "./support/other-broker.mjs";
import { names, numbered, texts } from "./support/records.mjs";
import { fixturePath, test } from "./support/sandbox.mjs";
import { visit } from "./support/states.mjs";

const SOCKETS = ["native.sock", "broker.sock"];
const inodes = (sandbox) => SOCKETS.map((name) => statSync(join(sandbox.intercomDir, name)).ino);

/** The variables that give a process the rules of `fixtures/connect-rules.c`. */
function withRules(sandbox, rules) {
  const library = join(sandbox.home, "connect-rules.so");
  execFileSync("cc", ["-shared", "-fPIC", "-o", library, fixturePath("connect-rules.c"), "-ldl"]);
  return { LD_PRELOAD: library, CONNECT_RULES: rules };
}

/** Connects until a socket's listen queue takes no more. */
async function fillQueue(sandbox, name) {
  for (;;) {
    const socket = connect(join(sandbox.intercomDir, name));
    const isFull = await new Promise((resolve) => socket.on("connect", () => resolve(false)).on("error", resolve));
    socket.destroy();
    if (isFull) return;
  }
}

describe.concurrent.runIf(process.platform === "linux")("a broker that cannot be reached keeps its sockets", () => {
  test.for(["list", "broker"])("`intercom %s` names a denial and its fix", async (command, { sandbox, broker }) => {
    const before = inodes(sandbox);
    const { code, stderr } = await intercom(sandbox, [command], { env: withRules(sandbox, "denied") });
    expect([code, stderr]).toEqual([1, expect.stringMatching(/native\.sock.*not permitted.*denied.*sandbox/)]);
    expect([inodes(sandbox), ownPid(sandbox)]).toEqual([before, broker.pid]);
  });

  test.for(["linux", "macos"])("when it is paused with full queues, by the rules of %s", async (rules, { sandbox }) => {
    const env = withRules(sandbox, rules);
    if (rules === "macos") Object.assign(sandbox.env, env);
    const broker = await sandbox.startBroker();
    const before = inodes(sandbox);
    broker.kill("SIGSTOP");
    for (const name of SOCKETS) await fillQueue(sandbox, name);
    const [list] = await Promise.all([intercom(sandbox, ["list"]), intercom(sandbox, ["broker"])]);
    expect(list.code).toBeGreaterThan(0);
    expect(list.stderr).toMatch(new RegExp(`pid ${broker.pid}.*stopped.*end it`));
    broker.kill("SIGCONT");
    expect(await listed(sandbox)).toEqual([]);
    expect([inodes(sandbox), ownPid(sandbox)]).toEqual([before, broker.pid]);
  });
});

test.runIf(process.platform === "linux")(
  "with macOS's rules, 200 sessions that start while the broker is paused all end up on it",
  async ({ sandbox }) => {
    Object.assign(sandbox.env, withRules(sandbox, "macos"));
    const broker = await sandbox.startBroker();
    const all = numbered(200, "agent-");
    const script = (name) => `read _; exec ${commandLine(["listen", "--as", name])}`;
    const shells = all.map((name) => startProgram(sandbox, "sh", ["-c", script(name)], { input: null }));
    broker.kill("SIGSTOP");
    for (const shell of shells) shell.stdin.end();
    await sleep(1000);
    broker.kill("SIGCONT");
    await eventually(async () => expect(names(await listed(sandbox)).sort()).toEqual(all.toSorted()));
    expect(ownPid(sandbox)).toBe(broker.pid);
  },
);

describe.concurrent("after files are deleted under a broker", () => {
  const remove = (names) => (dir) => {
    for (const name of names ?? readdirSync(dir).filter((name) => !name.startsWith("mail.db"))) rmSync(join(dir, name));
  };
  const DAMAGE = [
    ["the host's socket", remove(["broker.sock"])],
    ["its own socket", remove(["native.sock"])],
    ["all but the store", remove()],
  ];

  test.for(DAMAGE)(
    "%s: a newcomer joins the team, and mail comes once",
    async ([, damage], { sandbox, broker, alice }) => {
      await visit(sandbox, "worker");
      await alice.send("worker", { text: "held" });
      damage(sandbox.intercomDir);
      expect(names(await listed(sandbox))).toEqual(["alice", "worker"]);
      await eventually(() => expect(existsSync(sandbox.socketPath)).toBe(true));
      const worker = await connectOld(sandbox, "worker");
      expect(texts(await worker.awaitMessages(1))).toEqual(["held"]);
      expect(await (await sandbox.connect("worker")).takeTexts()).toEqual([]);
      expect([ownPid(sandbox), await sandbox.brokerPid()]).toEqual([broker.pid, broker.pid]);
    },
  );

  test("the directory: the broker makes it anew, with the mail that it holds", async ({ sandbox, broker, alice }) => {
    await inbox(sandbox, "cron");
    await alice.send("cron", { text: "held" });
    renameSync(sandbox.agentDir, join(sandbox.home, "deleted"));
    await eventually(() => expect(ownPid(sandbox)).toBe(broker.pid));
    expect(await alice.send("cron", { text: "later" })).toMatchObject({ queued: true });
    broker.kill("SIGKILL");
    expect((await inbox(sandbox, "cron")).map(({ text }) => text)).toEqual(["held", "later"]);
  });

  test("the directory, where another has started: the team moves there", async ({ sandbox, broker, alice }) => {
    broker.kill("SIGSTOP");
    rmSync(sandbox.intercomDir, { recursive: true });
    await sandbox.startBroker();
    const bob = await sandbox.connect("bob");
    broker.kill("SIGCONT");
    expect(await broker.exited).toMatchObject({ code: 0 });
    for (const client of [alice, bob]) await expectGroup(client, ["alice", "bob"]);
    await expectGroup(await connectOld(sandbox, "old"), ["alice", "bob", "old"]);
  });

  test("the directory, with nobody there: the broker exits and makes nothing", async ({ sandbox }) => {
    const broker = await sandbox.startBroker(["broker"]);
    renameSync(sandbox.intercomDir, join(sandbox.home, "deleted"));
    await broker.exited;
    expect(existsSync(sandbox.intercomDir)).toBe(false);
  });
});

describe("where the line is", () => {
  test("INTERCOM_DIR names it alone, and --agent-dir overrides that", async ({ sandbox, alice }) => {
    const stranger = sandbox.another();
    const env = { INTERCOM_DIR: sandbox.intercomDir };
    await output(stranger, ["send", "alice", "hi"], { env });
    expect(await alice.takeTexts()).toEqual(["hi"]);
    expect(existsSync(stranger.agentDir)).toBe(false);
    expect(await listed(stranger, ["--agent-dir", stranger.agentDir], { env })).toEqual([]);

    vi.stubEnv("INTERCOM_DIR", "~/line/");
    const line = join(sandbox.home, "line");
    expect([getIntercomDirPath(), getBrokerSocketPath("linux")]).toEqual([line, join(line, "broker.sock")]);
  });

  test.for(["send", "ask"])(
    "`%s` from another HOME says where it has looked",
    async (command, { sandbox, alice: _ }) => {
      const stranger = sandbox.another();
      const { code, stderr } = await intercom(stranger, [command, "alice", "hi"]);
      expect([code, stderr]).toEqual([
        3,
        expect.stringContaining(`Session not found (looked in ${stranger.intercomDir})`),
      ]);
    },
  );
});
