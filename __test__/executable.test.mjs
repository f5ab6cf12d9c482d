import { copyFileSync, existsSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { readBrokerLogTail, spawnBrokerIfNeeded } from "intercom-native";
import { describe, expect } from "vitest";
import { eventually, notBefore, refusal } from "./support/assertions.mjs";
import { names } from "./support/records.mjs";
import { commandOf, EXECUTABLE, test } from "./support/sandbox.mjs";
import { dial, dialAs } from "./support/wire.mjs";

const IDLE_MS = 5000;
const CLEAN_EXIT = { code: 0, signal: null, stdout: "" };

const leftovers = (sandbox) => [sandbox.socketPath, sandbox.pidPath].filter(existsSync);

describe("starting and stopping", () => {
  test.for(["broker", "broker /extension/broker/broker.ts", "--no-install tsx /extension/broker/broker.ts"])(
    "`intercom %s` serves in the foreground and records its pid",
    async (line, { sandbox }) => {
      const broker = await sandbox.startBroker(line.split(" "));
      expect(names(await (await sandbox.connect("alice")).listSessions())).toEqual(["alice"]);
      expect(broker.exitCode).toBeNull();
    },
  );

  test.for([
    ["becomes intercom-broker", ["intercom", "intercom-broker"], "intercom-broker --keep-alive"],
    ["serves by itself if it was copied alone", ["intercom"], "intercom broker --keep-alive --agent-dir"],
  ])("`intercom broker` %s", async ([, files, command], { sandbox }) => {
    for (const file of files) copyFileSync(join(dirname(EXECUTABLE), file), join(sandbox.home, file));
    const other = sandbox.another();
    const broker = sandbox.start(join(sandbox.home, "intercom"), [
      "broker",
      "--keep-alive",
      "--agent-dir",
      other.agentDir,
    ]);
    expect(await other.brokerPid()).toBe(broker.pid);
    const alice = await other.connect("alice");
    expect(names(await alice.listSessions())).toEqual(["alice"]);
    // This broker is stopped before `other` is closed, and a client would start another.
    await alice.disconnect();
    expect(commandOf(broker.pid)).toContain(join(sandbox.home, command));
  });

  test("intercom-broker takes no other command", async ({ sandbox }) => {
    const { code, stderr } = await sandbox.start(`${EXECUTABLE}-broker`, ["list"]).exited;
    expect([code, stderr]).toEqual([2, expect.stringContaining("`intercom broker`")]);
    expect(leftovers(sandbox)).toEqual([]);
  });

  test("an unknown command is an error and starts nothing", async ({ sandbox }) => {
    const { code, stderr } = await sandbox.start(EXECUTABLE, ["frobnicate"]).exited;
    expect(code).toBeGreaterThan(0);
    expect(stderr).toContain("frobnicate");
    expect(leftovers(sandbox)).toEqual([]);
  });

  test("only the owner may use the socket", ({ sandbox, broker: _ }) => {
    expect(statSync(sandbox.socketPath).mode & 0o077).toBe(0);
  });

  test("a second broker leaves a live one alone", async ({ sandbox, broker, alice }) => {
    await sandbox.start(EXECUTABLE, ["broker", "--keep-alive"]).exited;
    expect(await sandbox.brokerPid()).toBe(broker.pid);
    await sandbox.connect("bob");
    expect(names(await alice.listSessions())).toEqual(["alice", "bob"]);
  });

  test.for(["SIGTERM", "SIGINT"])(
    "%s closes connections and removes the files",
    async (signal, { sandbox, broker }) => {
      const wire = await dialAs(sandbox, "alice");
      broker.kill(signal);
      expect(await wire.next()).toBeNull();
      expect(await broker.exited).toMatchObject(CLEAN_EXIT);
      expect(leftovers(sandbox)).toEqual([]);
    },
  );
});

describe.concurrent("the idle exit", () => {
  test("comes 5 s after the start if nobody registers", async ({ sandbox }) => {
    expect(await notBefore(IDLE_MS, () => sandbox.start(EXECUTABLE, ["broker"]).exited)).toMatchObject(CLEAN_EXIT);
    expect(leftovers(sandbox)).toEqual([]);
  });

  test("waits for the last session, and then another 5 s", async ({ sandbox }) => {
    const broker = await sandbox.startBroker(["broker"]);
    const alice = await sandbox.connect("alice");
    await sleep(IDLE_MS + 500);
    const [exit] = await notBefore(IDLE_MS, () => Promise.all([broker.exited, alice.disconnect()]));
    expect(exit).toMatchObject(CLEAN_EXIT);
    expect(leftovers(sandbox)).toEqual([]);
  });

  test("is turned off by --keep-alive", async ({ sandbox }) => {
    await sandbox.startBroker(["broker", "--keep-alive"]);
    await (await sandbox.connect("first")).disconnect();
    await sleep(IDLE_MS + 1000);
    expect((await sandbox.connect("second")).isConnected()).toBe(true);
  });
});

describe("config.json", () => {
  async function sendByPrefix(sandbox, config) {
    sandbox.write("config.json", config);
    await spawnBrokerIfNeeded();
    const [alice, bob] = await Promise.all([sandbox.connect("alice"), sandbox.connect("bob")]);
    expect(await alice.send(bob.sessionId, { text: "by id" })).toMatchObject({ delivered: true });
    return alice.send(bob.sessionId.slice(0, 8), { text: "by prefix" });
  }

  test.for([
    ["plain", '{"idPrefixes": false}'],
    ["with a BOM, CRLF and other keys", '\ufeff{\r\n  "brokerArgs": ["broker"],\r\n  "idPrefixes": false\r\n}\r\n'],
  ])("turns id prefixes off: %s", async ([, config], { sandbox }) => {
    expect(await sendByPrefix(sandbox, config)).toMatchObject(refusal("Session not found"));
  });

  test.for(['{"idPrefixes": true}', '{"group": "red"}'])("%s leaves them on", async (config, { sandbox }) => {
    expect(await sendByPrefix(sandbox, config)).toMatchObject({ delivered: true });
  });

  test.for(['{"idPrefixes": fal', '{"idPrefixes": "no"}'])("%s is logged and ignored", async (config, { sandbox }) => {
    expect(await sendByPrefix(sandbox, config)).toMatchObject({ delivered: true });
    await eventually(() => expect(readBrokerLogTail()).toContain("config.json"));
  });
});

test("broker.log never passes 8192 bytes under a flood of bad connections", async ({ sandbox }) => {
  await spawnBrokerIfNeeded();
  const alice = await sandbox.connect("alice");
  const sizes = [];
  for (let count = 0; count < 500; count++) {
    const wire = await dial(sandbox);
    wire.write(count % 2 ? "not JSON" : { type: "x".repeat(10_000) });
    expect(await wire.next()).toBeNull();
    sizes.push(statSync(sandbox.logPath).size);
  }
  expect(Math.max(...sizes)).toBeGreaterThan(sizes[0]);
  expect(Math.max(...sizes)).toBeLessThanOrEqual(8192);
  expect(await alice.takeEvents()).toEqual([]);
});
