import { readFileSync } from "node:fs";
import { join } from "node:path";
import { stripVTControlCharacters } from "node:util";
import { describe, expect } from "vitest";
import { eventually } from "./support/assertions.mjs";
import {
  answerAsks,
  CONTROLS,
  commandLine,
  expectListed,
  inbox,
  intercom,
  lines,
  listed,
  onTerminal,
  output,
} from "./support/cli.mjs";
import { sendAsk } from "./support/clients.mjs";
import { numbered } from "./support/records.mjs";
import { test } from "./support/sandbox.mjs";
import { CSI, expectEscaped, expectOnScreen, KEYS, screen } from "./support/screen.mjs";
import { dialAs } from "./support/wire.mjs";

const COLOUR = /\p{Cc}\[[\d;]*m/u;

/** What a command that must succeed shows, with plain line ends. */
async function shown(sandbox, args, options) {
  const { code, stdout } = await onTerminal(sandbox, args, options).exited;
  expect(code, stdout).toBe(0);
  return stdout.replaceAll("\r\n", "\n");
}

describe.concurrent("on a terminal", () => {
  test("list is an aligned table, in colour unless NO_COLOR is set", async ({ sandbox, alice, connect }) => {
    await connect("a-much-longer-name", { status: "thinking" });
    await connect("漢字");
    const coloured = await shown(sandbox, ["list"]);
    const plain = await shown(sandbox, ["list"], { env: { NO_COLOR: "1" } });
    expect(coloured).toMatch(COLOUR);
    expect(plain).toBe(stripVTControlCharacters(coloured));
    expect(plain).not.toContain(alice.sessionId.slice(0, 8));

    const [heading, ...rows] = lines(plain.replace("漢字", "wide"));
    expect(heading).toMatch(/name.*status/i);
    expect(rows.map((row) => row.indexOf("/project"))).toEqual(Array(3).fill(heading.search(/directory/i)));
  });

  test("list gives ids to namesakes and to the nameless", async ({ sandbox, alice, connect }) => {
    const sessions = [alice, await connect("Alice"), await connect(undefined)];
    const table = await shown(sandbox, ["list"]);
    for (const { sessionId } of sessions) expect(table).toContain(sessionId.slice(0, 8));
  });

  test("no command passes on control characters", async ({ sandbox, connect }) => {
    const odd = CONTROLS;
    const peer = await connect(odd, { status: odd, cwd: odd });
    await connect("other", { group: odd });
    const attachments = [{ type: "file", name: odd, content: odd }];
    answerAsks(peer, ({ text }) => ({ text: odd, attachments, ...(text === "fail" && { replyError: odd }) }));
    await inbox(sandbox, "cron");
    const post = () => peer.send("cron", { text: odd, attachments, replyTo: odd, replyError: odd });

    for (const args of [
      ["list", "--all"],
      ["ask", peer.sessionId, "hi"],
      ["ask", peer.sessionId, "fail"],
      ["send", `${odd}x`, "hi"],
      ["inbox", "--as", "cron"],
      ["log", "--all"],
    ]) {
      for (const format of [[], ["--json"]]) {
        await post();
        expectEscaped((await onTerminal(sandbox, [...args, ...format], { columns: 400 }).exited).stdout);
      }
    }
    for (const exec of [[], ["--exec", "cat"]]) {
      await post();
      const listener = onTerminal(sandbox, ["listen", "--as", "cron", ...exec]);
      await expectListed(sandbox, "cron", { connected: true, heldMail: 0 });
      listener.stdin.write(KEYS.ctrlC);
      expectEscaped((await listener.exited).stdout);
    }
  });

  test("a text keeps its lines and tabs, and ends its last line", async ({ sandbox, alice }) => {
    answerAsks(alice, () => ({ text: "one\n\ttwo" }));
    expect(await shown(sandbox, `${commandLine(["ask", "alice", "hi"])} 2>/dev/null`)).toBe("one\n\ttwo\n");
  });

  test("ask shows its wait on stderr, and Ctrl-C withdraws it", async ({ sandbox, alice: _ }) => {
    const asking = onTerminal(sandbox, `exec ${commandLine(["ask", "alice", "hi", "--as", "cron"])} >/dev/null`);
    await eventually(() => expect(asking.printed.stdout).toMatch(/waiting.*alice/i));
    await expectListed(sandbox, "cron", { waitsFor: [{ name: "alice" }] });
    asking.stdin.write(KEYS.ctrlC);
    expect(await asking.exited).toMatchObject({ code: 130 });
    expect((await listed(sandbox)).flatMap(({ waitsFor }) => waitsFor)).toEqual([]);
  });
});

describe.concurrent("top", () => {
  const SMALL = { columns: 80, rows: 24 };

  test("shows sessions, waits and messages as they change", async ({ sandbox, alice, bob, connect }) => {
    const top = onTerminal(sandbox, ["top"], SMALL);
    await expectOnScreen(top, /alice.*bob/s);
    await connect("rose", { group: "crimson", status: "thinking" });
    await expectOnScreen(top, /crimson.*rose.*thinking|rose.*crimson.*thinking/s);
    await sendAsk(alice, "bob", "is it green?");
    await expectOnScreen(top, /alice.*bob.*is it green\?/);
    await expectOnScreen(top, /\ds +alice.*bob/);
    await bob.send("alice", { text: CONTROLS });
    await expectOnScreen(top, /a\\u001b\[2Jb/);
    expectEscaped(screen(top) + top.printed.stdout);
  });

  test("has no colour under NO_COLOR", async ({ sandbox, alice: _ }) => {
    const colour = /\p{Cc}\[(\d+;)*[39][0-8][;m]/u;
    const tops = [{}, { NO_COLOR: "1" }].map((env) => onTerminal(sandbox, ["top"], { env }));
    for (const top of tops) await expectOnScreen(top, "/project");
    expect(tops.map(({ printed }) => colour.test(printed.stdout))).toEqual([true, false]);
  });

  test("--group leaves the others out", async ({ sandbox, alice, bob: _, connect }) => {
    await alice.send("bob", { text: "private" });
    await connect("rose", { group: "red" });
    await output(sandbox, ["send", "rose", "public", "--group", "red"]);
    const top = onTerminal(sandbox, ["top", "--group", "red"], SMALL);
    await expectOnScreen(top, /rose.*public/s);
    expect(screen(top)).not.toMatch(/alice|private/);
  });

  test("scrolls through 200 sessions", async ({ sandbox }) => {
    sandbox.write("config.json", '{"history": false}');
    await sandbox.startBroker();
    for (const number of numbered(200)) await dialAs(sandbox, `agent-${number.padStart(3, "0")}`);
    const top = onTerminal(sandbox, ["top"], SMALL);
    await expectOnScreen(top, "agent-000");
    expect(screen(top)).not.toContain("agent-199");
    for (const keys of [KEYS.end, KEYS.pageDown.repeat(30), KEYS.down.repeat(200)]) {
      top.stdin.write(keys);
      await expectOnScreen(top, "agent-199");
      top.stdin.write(KEYS.home);
      await expectOnScreen(top, "agent-000");
    }
  });

  test.for([
    ["q", (top) => top.stdin.write("q")],
    ["Ctrl-C", (top) => top.stdin.write(KEYS.ctrlC)],
    ["SIGTERM", (_, pid) => process.kill(pid, "SIGTERM")],
  ])("restores the terminal after %s", async ([, quit], { sandbox, alice: _ }) => {
    const line = `stty -g; sh -c 'echo $$ > pid; exec intercom top' && echo && stty -g`;
    const top = onTerminal(sandbox, line, SMALL);
    await expectOnScreen(top, "alice");
    quit(top, Number(readFileSync(join(sandbox.home, "pid"), "utf8")));
    const { code, stdout } = await top.exited;
    expect(code).toBe(0);
    const settings = stdout.trim().split("\r\n");
    expect(settings.at(-1)).toBe(settings[0]);
    expect(stdout.lastIndexOf(`${CSI}?1049l`)).toBeGreaterThan(stdout.lastIndexOf(`${CSI}?1049h`));
    expect(stdout.lastIndexOf(`${CSI}?25h`)).toBeGreaterThan(stdout.lastIndexOf(`${CSI}?25l`));
  });

  test("goes on after a kill -9 of the broker, in a tiny window", async ({ sandbox, alice: _ }) => {
    const tiny = onTerminal(sandbox, ["top"], { columns: 5, rows: 2 });
    const top = onTerminal(sandbox, ["top"], SMALL);
    await expectOnScreen(top, "alice");
    await sandbox.replaceBroker();
    await sandbox.connect("newcomer", { status: "thinking" });
    await expectOnScreen(top, /newcomer.*thinking/);
    tiny.stdin.write("q");
    expect(await tiny.exited).toMatchObject({ code: 0 });
  });

  test("in a pipe, points to --json", async ({ sandbox }) => {
    const stderr = expect.stringContaining("--json");
    expect(await intercom(sandbox, ["top"])).toMatchObject({ code: 2, stdout: "", stderr });
  });
});
