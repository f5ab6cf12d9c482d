// What docs/sandboxes.md says of an agent in a container.
import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { describe, expect } from "vitest";
import { eventually } from "./support/assertions.mjs";
import { answerAsks, expectListed, inbox } from "./support/cli.mjs";
import { CAN_UNSHARE, Container, IS_ROOT } from "./support/container.mjs";
import { writeTree } from "./support/host.mjs";
import { startServer } from "./support/mcp.mjs";
import { names } from "./support/records.mjs";
import { projectPath, test } from "./support/sandbox.mjs";

const WAIT = { waitSeconds: 30 };
const NOBODY = 65534;

test.beforeEach(({ skip }) => skip(!CAN_UNSHARE, "unshare is missing, or may not make namespaces here"));

async function serveInside(sandbox, container, ...flags) {
  const [command, args] = container.command("intercom", "mcp", ...flags);
  const server = await startServer(sandbox, args, { command });
  await eventually(() => server.call("list"));
  return server;
}

describe.for([
  ["read-only", { readOnly: true }],
  ["writable", {}],
])("with a %s mount", ([, options]) => {
  test("a command asks an agent outside, and sees none of its credentials", async ({ sandbox, alice }) => {
    writeTree(sandbox.agentDir, { "auth.json": "{}" });
    const container = new Container(sandbox, options);
    answerAsks(alice);
    expect(await container.intercom("ask", "alice", "echo")).toMatchObject({ code: 0, stdout: "echo", stderr: "" });
    expect(await container.start("ls", "-A", sandbox.home).exited).toMatchObject({ code: 0, stdout: "" });
    expect(readdirSync(container.home).sort()).toEqual(["bin", "mounted"]);
  });

  test("the API asks an agent outside", async ({ sandbox, alice }) => {
    answerAsks(alice);
    const program = `
      const client = await require(process.argv[1]).connect({ name: "boxed" });
      console.log((await client.ask("alice", { text: "echo" })).content.text);
      await client.disconnect();`;
    const node = [process.execPath, "-e", `(async () => {${program}})()`, projectPath("index.js")];
    expect(await new Container(sandbox, options).start(...node).exited).toMatchObject({ code: 0, stdout: "echo\n" });
  });

  test.for(["SIGKILL", "SIGTERM"])(
    "an agent keeps its mail and its ask through a %s of the broker",
    async (signal, { sandbox, broker, alice }) => {
      const boxed = await serveInside(sandbox, new Container(sandbox, options), "--as", "boxed");
      await alice.send("boxed", { text: "kept" });
      const { id } = await boxed.call("ask", { to: "alice", text: "well?", waitSeconds: 0 });
      const [{ from, body }] = await alice.awaitMessages(1);

      broker.kill(signal);
      await broker.exited;
      await alice.reply(from, body, { text: "yes" });
      expect(await boxed.takeTexts({ replyTo: id, ...WAIT })).toEqual(["yes"]);
      expect(await boxed.takeTexts(WAIT)).toEqual(["kept"]);
    },
  );
});

test("with a read-only mount and no broker, a command fails and names the directory", async ({ sandbox }) => {
  const container = new Container(sandbox, { readOnly: true });
  const { code, stderr } = await container.intercom("send", "alice", "hi");
  expect(stderr).toContain(container.intercomDir);
  expect(stderr).toMatch(/read-only/i);
  expect(code).toBe(1);
});

test("with a writable mount, a host's session gets its name", async ({ sandbox, alice }) => {
  const boxed = await serveInside(sandbox, new Container(sandbox), "--host", "claude");
  await boxed.call("send", { to: "alice", text: "hi" });
  expect(await alice.awaitMessages(1)).toMatchObject([{ from: { name: expect.stringMatching(/^claude-/) } }]);
});

test("a broker that was started inside serves both sides, and its mail outlasts the container", async ({ sandbox }) => {
  const container = new Container(sandbox).start("intercom", "listen", "--as", "boxed", "--exec", "cat");
  await sandbox.brokerPid();
  const alice = await sandbox.connect("alice");
  await expectListed(sandbox, "boxed", { connected: true });
  expect((await alice.ask("boxed", { text: "echo" })).content.text).toBe("echo");
  await inbox(sandbox, "later");
  await alice.send("later", { text: "kept" });

  const innerPid = await sandbox.brokerPid();
  container.kill("SIGKILL");
  await eventually(async () => expect(await sandbox.brokerPid()).not.toBe(innerPid));
  expect(names(await alice.listSessions())).toEqual(["alice"]);
  expect(await inbox(sandbox, "later")).toMatchObject([{ text: "kept" }]);
});

test("another uid is denied, and the broker keeps its socket", async ({ sandbox, alice, skip }) => {
  skip(!IS_ROOT, "only root can run as another user");
  const socket = () => statSync(join(sandbox.intercomDir, "native.sock")).ino;
  const before = socket();
  const { code, stderr } = await new Container(sandbox, { uid: NOBODY }).intercom("list");
  expect(stderr).toMatch(/denied/i);
  expect(code).toBe(1);
  expect(socket()).toBe(before);
  await expectListed(sandbox, "alice", { id: alice.sessionId, connected: true });
});
