// An Atomic after 0.9.15: one bundle, a broker of its own, and frames that ours does not know.
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { copyFileSync, existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, expect } from "vitest";
import { eventually } from "./support/assertions.mjs";
import { listed, quote, startProgram } from "./support/cli.mjs";
import { connectOld } from "./support/clients.mjs";
import { startServer } from "./support/mcp.mjs";
import { expectGroup, ownPid, startOtherBroker } from "./support/other-broker.mjs";
import { registration } from "./support/records.mjs";
import { commandOf, EXECUTABLE, fixturePath, test } from "./support/sandbox.mjs";
import { dial, dialAs } from "./support/wire.mjs";

const marker = (sandbox) => join(sandbox.intercomDir, "newer-host");

/** The installed extension. Returns the path of its broker. */
function install(sandbox) {
  const extension = join(sandbox.home, "atomic/dist/builtin/intercom");
  const script = join(extension, "broker/broker.bundle.mjs");
  mkdirSync(dirname(script), { recursive: true });
  writeFileSync(join(extension, "index.bundle.mjs"), "");
  copyFileSync(fixturePath("other-broker.mjs"), script);
  return script;
}

/** What an earlier setup has left in the intercom directory. */
function leaveLauncher(sandbox) {
  const brokerCommand = join(sandbox.intercomDir, "intercom-native-broker");
  sandbox.write("config.json", JSON.stringify({ brokerCommand, brokerArgs: ["broker"] }));
  writeFileSync(brokerCommand, `#!/bin/sh\nexec ${quote(EXECUTABLE)} broker --detach\n`, { mode: 0o700 });
}

/** Connects as the host does: it starts a broker if none listens, and tries again after any failure. */
async function connectHost(sandbox, script, name) {
  const configPath = join(sandbox.intercomDir, "config.json");
  const config = existsSync(configPath) ? JSON.parse(readFileSync(configPath, "utf8")) : {};
  const { brokerCommand = process.execPath, brokerArgs = [] } = config;
  const reach = () =>
    dial(sandbox).catch(() => {
      const options = { cwd: dirname(dirname(script)), env: { ...process.env, ...sandbox.env }, stdio: "ignore" };
      const broker = spawn(brokerCommand, [...brokerArgs, script], options);
      sandbox.defer(() => broker.kill("SIGKILL"));
      return eventually(() => dial(sandbox));
    });
  let attempts = 0;
  const wire = await eventually(async () => {
    attempts++;
    const probe = await reach();
    probe.write({ type: "broker_status", requestId: "status" });
    await probe.next();
    const wire = await dial(sandbox);
    wire.write({ type: "register", session: registration(name), protocol: { min: 1, max: 3 }, returnAddress: name });
    expect(await wire.next()).toMatchObject({ type: "registered" });
    return wire;
  });

  async function next(type) {
    for (let frame = await wire.next(); frame; frame = await wire.next()) if (frame.type === type) return frame;
    throw new Error("The host has lost its session");
  }
  function request(frame, answer) {
    wire.write({ requestId: "r", ...frame });
    return next(answer);
  }
  function send(to, text, fields) {
    const message = { id: randomUUID(), timestamp: Date.now(), content: { text }, ...fields };
    return request({ type: "send", to, message }, "delivered");
  }
  const listSessions = async () => (await request({ type: "list" }, "sessions")).sessions;
  return { attempts, next, request, send, listSessions };
}

async function startClaude(sandbox) {
  const claude = await startServer(sandbox, ["mcp", "--as", "claude"]);
  await eventually(() => claude.call("list"));
  return claude;
}

describe.concurrent("a newer host and an MCP session ask each other", () => {
  const SETUPS = {
    "never set up": () => {},
    "with the launcher of an earlier setup": leaveLauncher,
    "with our executable as its command": (sandbox) =>
      sandbox.write("config.json", JSON.stringify({ brokerCommand: EXECUTABLE, brokerArgs: ["broker"] })),
  };
  const cases = Object.keys(SETUPS).flatMap((setup) => ["before", "after"].map((order) => [setup, order]));

  test.for(cases)("%s, started %s our broker", async ([setup, order], { sandbox }) => {
    const script = install(sandbox);
    SETUPS[setup](sandbox);
    let claude = order === "after" && (await startClaude(sandbox));
    const host = await connectHost(sandbox, script, "atomic");
    claude ||= await startClaude(sandbox);
    expect(host.attempts).toBe(order === "after" ? 2 : 1);
    expect(commandOf(await sandbox.brokerPid())).toContain(script);

    await host.request({ type: "join_group", group: "red" }, "membership_ack");
    await host.request({ type: "list_groups" }, "groups");
    await host.request({ type: "reserve_restoring_recipient", capability: "c" }, "restoring_recipient_ack");
    await expectGroup(host, ["atomic", "claude"]);
    expect(await listed(sandbox, ["--group", "red"])).toMatchObject([{ name: "atomic", group: "red" }]);

    const answer = claude.call("ask", { to: "atomic", text: "which branch?" });
    const { from, message } = await host.next("message");
    await host.send(from.id, "main", { replyTo: message.id });
    expect(JSON.stringify(await answer)).toContain("main");

    // Its asks do not block, so its status goes on changing.
    const { messageId } = await host.send("claude", "is it done?", { expectsReply: true });
    await claude.awaitUnread(1);
    await host.request({ type: "presence", status: "thinking" }, "presence_ack");
    await eventually(async () =>
      expect(await listed(sandbox)).toContainEqual(expect.objectContaining({ status: "thinking" })),
    );
    expect(await claude.takeTexts()).toEqual(["is it done?"]);
    await claude.call("reply", { messageId, text: "yes" });
    expect(await host.next("message")).toMatchObject({ from: { id: from.id }, message: { replyTo: messageId } });

    await host.send("claude", "for later");
    await claude.awaitUnread(1);
    await claude.kill();
    expect(await (await startClaude(sandbox)).takeTexts()).toEqual(["for later"]);
  });
});

describe.concurrent("the host's socket", () => {
  test.for([
    { type: "broker_status", requestId: "r" },
    { type: "shutdown", requestId: "r" },
    { type: "register", session: registration("new"), returnAddress: "a" },
    { type: "register", session: registration("new", { groups: ["default", "red"] }) },
  ])("is given up on $type, and those on it stay", async (frame, { sandbox, broker, alice }) => {
    const old = await connectOld(sandbox, "old");
    const wire = await dial(sandbox);
    wire.write(frame);
    expect(await wire.next()).toBeNull();
    await eventually(() => expect([sandbox.socketPath, sandbox.pidPath].filter(existsSync)).toEqual([]));
    expect(readFileSync(sandbox.logPath, "utf8")).toContain(frame.type);
    for (const client of [alice, old]) await expectGroup(client, ["alice", "old"]);
    expect(ownPid(sandbox)).toBe(broker.pid);
  });

  test("is left alone by later brokers, once a registered session has sent a newer frame", async ({
    sandbox,
    broker,
  }) => {
    const wire = await dialAs(sandbox, "new");
    wire.write({ type: "join_group", requestId: "r", group: "red" });
    await eventually(() => expect(existsSync(marker(sandbox))).toBe(true));
    broker.kill();
    await broker.exited;
    expect(await listed(sandbox)).toEqual([]);
    expect(existsSync(sandbox.socketPath)).toBe(false);
  });

  test("is not taken while a newer host's broker restarts", async ({ sandbox }) => {
    await startOtherBroker(sandbox, "newer");
    await listed(sandbox);
    expect(existsSync(marker(sandbox))).toBe(true);
  });
});

test("a command never runs a broker that lies in its working directory", async ({ sandbox }) => {
  const cwd = dirname(dirname(install(sandbox)));
  leaveLauncher(sandbox);
  const alone = join(sandbox.home, "intercom");
  copyFileSync(EXECUTABLE, alone);
  expect(await startProgram(sandbox, alone, ["list"], { cwd }).exited).toMatchObject({ code: 0 });
  expect(await sandbox.brokerPid()).toBe(ownPid(sandbox));
});
