import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, expect } from "vitest";
import { eventually } from "./support/assertions.mjs";
import { answerAsks, inbox, onTerminal, startProgram } from "./support/cli.mjs";
import { installHost, writeTree } from "./support/host.mjs";
import { EXECUTABLE, projectPath, test } from "./support/sandbox.mjs";

const read = (path) => readFileSync(projectPath(path), "utf8");
const PAGES = [
  "README.md",
  ...readdirSync(projectPath("docs"))
    .filter((name) => name.endsWith(".md"))
    .map((name) => `docs/${name}`),
];

/** `text` blocks are synopses and shapes. Every other block is an example. */
const BLOCKS = PAGES.flatMap((page) =>
  [...read(page).matchAll(/^ *```(.*)\n([\s\S]*?)^ *```$/gm)].map(([, language, code]) => ({ page, language, code })),
).filter(({ language }) => language !== "text");

/** The examples that another file runs, and the words there that show it. */
const RUN_ELSEWHERE = [
  { page: "README.md", start: "npm ci && npm start", file: ".ci/run", words: "npm ci && npm test" },
  {
    page: "README.md",
    start: "npm ci && npm start",
    file: "__test__/host-process.test.mjs",
    words: "examples/ask.mjs",
  },
  { page: "README.md", start: "npm install -g", file: "__test__/packaging.test.mjs", words: "installTarballs" },
  { page: "docs/install.md", start: "npm install", file: "__test__/packaging.test.mjs", words: "installTarballs" },
  { page: "docs/machines.md", start: "", file: "__test__/link.test.mjs", words: "docs/machines.md" },
  { page: "docs/mcp.md", start: "", file: "__test__/mcp-docs.test.mjs", words: "docs/mcp.md" },
  { page: "docs/sandboxes.md", start: "", file: "__test__/hosts/codex-sandbox.test.mjs", words: "docs/sandboxes.md" },
];
const claims = (claim, { page, code }) => page === claim.page && code.startsWith(claim.start);
const RUN_HERE = BLOCKS.filter((block) => !RUN_ELSEWHERE.some((claim) => claims(claim, block)));

const help = (...args) => execFileSync(EXECUTABLE, [...args, "--help"], { encoding: "utf8" });
const COMMANDS = [
  ...help()
    .match(/^Commands:\n(.+\n)+/m)[0]
    .matchAll(/^ {2}(\w+)/gm),
]
  .map(([, name]) => name)
  .filter((name) => name !== "help");

/** The commands of a script, without comments. */
const commandsOf = (code) =>
  code
    .replaceAll("\\\n", "")
    .split("\n")
    .map((line) => line.replace(/(^|\s)#.*/, "").trim())
    .filter(Boolean);
const helpExamples = (...args) =>
  commandsOf(
    help(...args)
      .split(/^Examples?:\n/m)[1]
      ?.replace(/^\S[\s\S]*/m, "") ?? "",
  );

/** Sets up what examples take for granted: an installed Atomic, a changed repository, and two agents that answer. */
async function setScene(sandbox, script) {
  installHost(sandbox);
  const env = { PATH: [dirname(EXECUTABLE), sandbox.path, process.env.PATH].join(":") };
  const run = async (command) => {
    const { code, stdout, stderr } = await startProgram(sandbox, "bash", ["-eo", "pipefail", "-c", command], { env })
      .exited;
    expect(code, `${command}\n${stdout}${stderr}`).toBe(0);
  };
  for (const [, file] of script.matchAll(/(?:--attach|<) ([\w./-]+)/g)) writeTree(sandbox.home, { [file]: "text\n" });
  // The user's own programs.
  for (const [, program] of script.matchAll(/(?: -- |--exec (?=\.\/))(\S+)/g)) {
    writeFileSync(join(program.includes("/") ? sandbox.home : sandbox.path, program), "#!/bin/sh\necho done\n", {
      mode: 0o755,
    });
  }
  await run("git init -q && echo old > notes && git add notes && echo new > notes");
  await sandbox.startBroker();
  const group = script.match(/--group (\S+)/)?.[1];
  const [planner, reviewer] = [
    await sandbox.connect("planner", { group }),
    await sandbox.connect("reviewer", { group }),
  ];
  for (const agent of [planner, reviewer]) answerAsks(agent, () => ({ text: "Looks good" }));
  await planner.ask("reviewer", { text: "Ready?" });
  if (/(wait|ask) builders/.test(script)) await reviewer.joinPool("builders");
  return { env, run, planner };
}

/** Runs each command, which must succeed. One that goes on until Ctrl-C gets that once it has done its job. */
async function runExample(outer, commands) {
  const sandbox = outer.another(".atomic/agent");
  const { env, run, planner } = await setScene(sandbox, commands.join("\n"));
  for (const command of commands) {
    const name = command.match(/--as (\S+)/)?.[1] ?? "cron";
    const messageId = command.match(/intercom reply (\S+)/)?.[1];
    if (/intercom (inbox|reply)/.test(command)) {
      await inbox(sandbox, name);
      await planner.send(name, { text: "Well?", messageId });
      if (messageId) await inbox(sandbox, name);
    }
    const [, verb, sentId] = command.match(/intercom (status|cancel) ([\da-f]{8})/) ?? [];
    if (sentId)
      await planner.send(verb === "cancel" ? name : "reviewer", { text: "Hi", messageId: sentId, hold: true });
    if (!/intercom (listen|top|log.* (-f|--follow))/.test(command)) {
      await run(command);
      continue;
    }
    const live = onTerminal(sandbox, `trap : INT; ${command}`, { env });
    if (command.includes("intercom listen")) await run(`intercom wait ${name}`);
    if (command.includes("--exec")) await planner.ask(name, { text: "Well?" });
    else {
      if (command.includes("intercom listen")) await planner.send(name, { text: "Well?" });
      await eventually(() => expect(live.printed.stdout).toContain("planner"));
    }
    live.stdin.write("\x03");
    expect((await live.exited).code).toBe(command.includes("intercom log") ? 130 : 0);
  }
}

describe.concurrent("the README and docs", () => {
  test.for(RUN_HERE)("$page: $code", async ({ language, code }, { sandbox }) => {
    expect(language, "Only shell examples are run here. Name this one's test in RUN_ELSEWHERE.").toBe("sh");
    expect(code, "This would install or build. Name its test in RUN_ELSEWHERE.").not.toMatch(/\b(npm|npx|cargo) /);
    await runExample(sandbox, commandsOf(code));
  });

  test.for(RUN_ELSEWHERE)("$page has examples that $file runs", (claim) => {
    expect(BLOCKS.filter((block) => claims(claim, block))).not.toEqual([]);
    expect(read(claim.file)).toContain(claim.words);
  });
});

describe.concurrent("--help", () => {
  const pages = [[], ...COMMANDS.map((command) => [command])];

  test("has examples for every command", () => {
    expect(COMMANDS).toEqual(
      expect.arrayContaining(["list", "send", "ask", "listen", "inbox", "reply", "log", "top", "mcp"]),
    );
    expect(pages.filter((args) => helpExamples(...args).length === 0)).toEqual([]);
  });

  // A link needs a server. The link's own tests run it in this form.
  const examples = [...new Set(pages.flatMap((args) => helpExamples(...args)))];
  test.for(examples.filter((command) => !command.startsWith("intercom link")))("%s", (command, { sandbox }) =>
    runExample(sandbox, [command]),
  );
});
