import { existsSync, mkdirSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { projectPath, RUNTIMES, test } from "./support/sandbox.mjs";

/** Without what differs from run to run. */
const steady = (text) =>
  text
    .replace(/"[^"]*schema\.sql"/g, "PATH")
    .replace(/\[id [^\]]+\]/g, "ID")
    .replace(/\d{4}-\d\d-\d\d \d\d:\d\d:\d\d/g, "TIME")
    .replace(/builder-\d/g, "builder-N");

test("examples/night.mjs prints the night that docs/night.md shows, and leaves nothing behind", async ({ sandbox }) => {
  const temporary = join(sandbox.home, "tmp");
  mkdirSync(temporary);
  const env = { ...process.env, ...sandbox.env, TMPDIR: temporary, TEMP: temporary };
  const { stdout, ...end } = await sandbox.start(RUNTIMES.Node, [projectPath("examples/night.mjs")], { env }).exited;
  expect(end).toEqual({ code: 0, signal: null, stderr: "" });

  const [, shown] = readFileSync(projectPath("docs/night.md"), "utf8").match(/^```text\n(builder-.*?)^```$/ms);
  expect(steady(stdout)).toBe(steady(shown));
  const builders = stdout.match(/^builder-\d(?= takes the job)/gm);
  expect(new Set(builders).size).toBe(3);
  expect(stdout).toContain(`is claimed by "${builders[1]}"`);
  expect(readdirSync(temporary)).toEqual([]);
  expect(existsSync(sandbox.agentDir)).toBe(false);
});
