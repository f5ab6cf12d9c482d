import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import * as intercom from "intercom-native";
import { describe, expect, vi } from "vitest";
import { eventually, failure, notBefore } from "./support/assertions.mjs";
import { names } from "./support/records.mjs";
import { deadPid, EXECUTABLE, fixturePath, processState, RUNTIMES, test } from "./support/sandbox.mjs";

const { describeBrokerLog, getBrokerSpawnOptions, readBrokerLogTail, spawnBrokerIfNeeded, waitForBroker } = intercom;

const spawnShell = (script) => spawnBrokerIfNeeded("sh", ["-c", script]);
const emptyLog = (sandbox) => `Broker log: ${sandbox.logPath} (empty)`;
const quotedLog = (sandbox, tail) =>
  `Broker log: ${sandbox.logPath}\n--- broker stderr (last ${Buffer.byteLength(tail)} bytes) ---\n${tail}`;

async function expectServing(sandbox) {
  expect(names(await (await sandbox.connect("alice")).listSessions())).toEqual(["alice"]);
}

describe("starting a broker", () => {
  test.for([[[]], [["npx", ["--no-install", "tsx"]]]])("%j starts the executable", async ([args], { sandbox }) => {
    vi.stubEnv("PATH", sandbox.home);
    await spawnBrokerIfNeeded(...args).finally(vi.unstubAllEnvs);
    await expectServing(sandbox);
    expect(existsSync(sandbox.lockPath)).toBe(false);
  });

  test("a running broker is left alone, and so is its log", async ({ sandbox, broker }) => {
    sandbox.write("broker.log", "kept");
    await spawnShell("exit 1");
    expect(await sandbox.brokerPid()).toBe(broker.pid);
    expect(readBrokerLogTail()).toContain("kept");
  });

  test("calls made together in one process all succeed", async ({ sandbox }) => {
    await Promise.all(Array.from({ length: 8 }, () => spawnBrokerIfNeeded()));
    await expectServing(sandbox);
  });

  test("a custom command gets its arguments, script, directory and environment", async ({ sandbox }) => {
    const extension = join(sandbox.home, "extension");
    const script = join(extension, "broker", "broker.ts");
    mkdirSync(join(extension, "broker"), { recursive: true });
    vi.stubEnv("SET_AFTER_LOAD", "yes");
    const report = 'printf "%s\\n" "$@" "$(pwd -P)" "$SET_AFTER_LOAD $AI_AGENT $NODE_NO_WARNINGS" > "$HOME/report"';
    const lock = 'head -n 2 "$ATOMIC_CODING_AGENT_DIR/intercom/broker.spawn.lock" > "$HOME/lock"';
    await spawnBrokerIfNeeded("sh", ["-c", `${report}; ${lock}; exec "$0" broker`, EXECUTABLE, "two words"], script);

    await expectServing(sandbox);
    const read = (name) => readFileSync(join(sandbox.home, name), "utf8");
    expect(read("report")).toBe(`two words\n${script}\n${extension}\nyes atomic 1\n`);
    expect(read("lock")).toMatch(new RegExp(`^${process.pid}\\n\\d{13}\\n$`));
  });

  test("the agent directory is read at each call", async ({ sandbox }) => {
    const sandboxes = [sandbox, sandbox.another()];
    await Promise.all(
      sandboxes.map((each) => {
        each.enter();
        return spawnBrokerIfNeeded();
      }),
    );
    for (const each of sandboxes) await expectServing(each);
  });

  test("an agent directory too long for a socket address works", async ({ sandbox }) => {
    const deep = sandbox.another(join("a".repeat(150), "b".repeat(150)));
    deep.enter();
    await spawnBrokerIfNeeded();
    await expectServing(deep);
    expect(existsSync(deep.socketPath)).toBe(true);
  });
});

describe("the broker's process", () => {
  test("leaves no zombie", async ({ sandbox }) => {
    await spawnBrokerIfNeeded();
    const pid = await sandbox.brokerPid();
    process.kill(pid);
    await eventually(() => expect(processState(pid)).toBe(""));
  });

  test.for(Object.keys(RUNTIMES))(
    "leads a session and holds no descriptor of its %s parent",
    async (runtime, { sandbox }) => {
      // A runtime marks only its lowest descriptors close-on-exec, so the last pipe would be inherited.
      const stdio = ["pipe", "pipe", "pipe", ...Array(40).fill("ignore"), "pipe"];
      const parent = sandbox.start(RUNTIMES[runtime], [fixturePath("spawn.mjs")], { stdio });
      const pipeClosed = once(parent.stdio.at(-1).resume(), "close");
      const pid = await sandbox.brokerPid();
      const alice = await sandbox.connect("alice");

      await pipeClosed;
      expect(await parent.exited).toEqual({ code: 0, signal: null, stdout: "", stderr: "" });
      expect(processState(pid)).toContain("s");
      expect(await alice.listSessions()).toHaveLength(1);
    },
  );
});

describe("the spawn lock", () => {
  test.for([
    ["whose process is gone", () => `${deadPid()}\n${Date.now()}\n`],
    ["over 10 s old", () => `${process.pid}\n${Date.now() - 11_000}\n`],
    ["with an unreadable time", () => `${process.pid}\nsoon\n`],
  ])("one %s is replaced", async ([, text], { sandbox }) => {
    sandbox.write("broker.spawn.lock", text());
    await spawnBrokerIfNeeded();
    await expectServing(sandbox);
    expect(existsSync(sandbox.lockPath)).toBe(false);
  });

  test("a live one makes the caller wait for its holder's broker", async ({ sandbox }) => {
    const lock = `${sandbox.start("cat", []).pid}\n${Date.now()}\n`;
    sandbox.write("broker.spawn.lock", lock);
    // The delay gives a caller that ignores the lock the time to run its own command, and fail.
    await Promise.all([spawnShell("exit 1"), sleep(200).then(() => sandbox.startBroker())]);
    expect(readFileSync(sandbox.lockPath, "utf8")).toBe(lock);
  });
});

describe("failing to start", () => {
  test.for([
    ["exit 0", "code 0", emptyLog],
    ["kill -TERM $$", "signal SIGTERM", emptyLog],
    ["echo ignored; echo ' cannot gö ' >&2; exit 3", "code 3", (sandbox) => quotedLog(sandbox, "cannot gö")],
  ])("`%s` is reported with this attempt's log", async ([script, ending, log], { sandbox }) => {
    sandbox.write("broker.log", "from an earlier broker");
    expect(await failure(spawnShell(script))).toBe(
      `Intercom broker exited before startup with ${ending}\n${log(sandbox)}`,
    );
    expect(existsSync(sandbox.lockPath)).toBe(false);
  });

  test("a missing command is named, and the next call may succeed", async ({ sandbox }) => {
    const lines = (await failure(spawnBrokerIfNeeded(join(sandbox.home, "missing"), []))).split("\n");
    expect(lines).toEqual([expect.stringMatching(/^Failed to spawn intercom broker: .*missing/), emptyLog(sandbox)]);
    await spawnBrokerIfNeeded();
    await expectServing(sandbox);
  });

  test("an unusable agent directory gives the cause and the path", async ({ sandbox }) => {
    writeFileSync(sandbox.agentDir, "a file");
    const { code, stderr } = await sandbox.start(EXECUTABLE, ["broker"]).exited;
    expect(code).toBeGreaterThan(0);
    for (const text of [stderr, await failure(spawnBrokerIfNeeded())]) {
      expect(text).toContain(sandbox.agentDir);
      expect(text).toMatch(/not a directory/i);
    }
  });

  test.concurrent("a command that never listens times out after 5 s", async ({ sandbox }) => {
    sandbox.enter();
    // With its pid on file, the sandbox ends it like any broker.
    const script = 'echo $$ > "$ATOMIC_CODING_AGENT_DIR/intercom/broker.pid"; echo stuck >&2; exec sleep 60';
    expect(await notBefore(5000, () => failure(spawnShell(script)))).toBe(
      `Broker failed to start within timeout\n${quotedLog(sandbox, "stuck")}`,
    );
    expect(existsSync(sandbox.lockPath)).toBe(false);
  });

  test.concurrent.for([undefined, 300])("waitForBroker(%s) times out", async (limitMs, { sandbox }) => {
    sandbox.enter();
    expect(await notBefore(limitMs ?? 5000, () => failure(waitForBroker(limitMs)))).toBe(
      `Broker failed to start within timeout\n${emptyLog(sandbox)}`,
    );
  });
});

describe("helpers", () => {
  test("waitForBroker resolves once a broker listens", async ({ sandbox }) => {
    await Promise.all([waitForBroker(30_000).then(() => expectServing(sandbox)), sandbox.startBroker()]);
  });

  test("the log's tail is bounded and trimmed", ({ sandbox }) => {
    sandbox.write("broker.log", `dropped${"x".repeat(8186)} end \n`);
    const tail = `${"x".repeat(8186)} end`;
    expect(readBrokerLogTail()).toBe(tail);
    expect(readBrokerLogTail(sandbox.logPath, 6)).toBe("end");
    expect(readBrokerLogTail(sandbox.logPath, 0)).toBe("");
    expect(describeBrokerLog()).toBe(quotedLog(sandbox, tail));
  });

  test("a log that cannot be read is empty", ({ sandbox }) => {
    expect([readBrokerLogTail(), readBrokerLogTail(sandbox.home)]).toEqual(["", ""]);
    expect(describeBrokerLog(sandbox.home)).toBe(`Broker log: ${sandbox.home} (empty)`);
  });

  test("the spawn options detach the child", () => {
    expect(getBrokerSpawnOptions("/extension", 7)).toEqual({
      detached: true,
      stdio: ["ignore", "ignore", 7],
      cwd: "/extension",
      env: { ...process.env, NODE_NO_WARNINGS: "1", AI_AGENT: "atomic" },
      windowsHide: true,
    });
    expect(getBrokerSpawnOptions().stdio).toEqual(["ignore", "ignore", "ignore"]);
  });

  test("the constants have their documented values", () => {
    expect({ ...intercom }).toMatchObject({
      BROKER_LOG_TAIL_BYTES: 8192,
      BROKER_POLL_INITIAL_INTERVAL_MS: 10,
      BROKER_POLL_MAX_INTERVAL_MS: 100,
    });
  });
});
