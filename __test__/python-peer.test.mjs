import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { describe, expect } from "vitest";
import { eventually } from "./support/assertions.mjs";
import { expectListed, jsonLines, output, startProgram } from "./support/cli.mjs";
import { projectPath, test } from "./support/sandbox.mjs";

// Found before a sandbox changes HOME, in which a version manager may keep it.
const found = spawnSync("python3", ["-c", "import sys; print(sys.executable)"], { encoding: "utf8" });
const PYTHON = found.status === 0 && found.stdout.trim();

/** `-I -S` leaves Python its standard library alone. */
const startPeer = (sandbox, env) =>
  startProgram(sandbox, PYTHON, ["-I", "-S", projectPath("examples/peer.py"), "counter"], { env });

describe.concurrent("examples/peer.py", () => {
  test.beforeEach(({ skip }) => skip(!PYTHON, "python3 is not installed"));

  test("prints messages, answers asks, and ends with its broker", async ({ sandbox, broker, alice }) => {
    const peer = startPeer(sandbox);
    await expectListed(sandbox, "counter", { connected: true });
    await alice.send("counter", { text: "漢字 🙂" });
    await eventually(() => expect(jsonLines(peer.printed.stdout)).toEqual([{ from: "alice", text: "漢字 🙂" }]));
    expect((await alice.ask("counter", { text: "é ".repeat(200_000) })).content.text).toBe("200000");
    expect(await output(sandbox, ["ask", "counter", "one two three"])).toBe("3");

    await alice.disconnect();
    broker.kill("SIGTERM");
    expect(await peer.exited).toMatchObject({ code: 1, stderr: "The broker has closed the connection.\n" });
  });

  test("prefers INTERCOM_DIR to the agent directory", async ({ sandbox, broker: _ }) => {
    startPeer(sandbox.another(), { INTERCOM_DIR: sandbox.intercomDir });
    await expectListed(sandbox, "counter", { connected: true });
  });

  test("names the socket if no broker runs", async ({ sandbox }) => {
    const { code, stderr } = await startPeer(sandbox).exited;
    expect(stderr).toContain(`Cannot reach a broker at ${join(sandbox.intercomDir, "native.sock")}`);
    expect(code).toBe(1);
  });
});
