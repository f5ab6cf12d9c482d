import { execFileSync } from "node:child_process";
import { cpSync, existsSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { expect } from "vitest";
import { Consumer, commitAll, documentedInstall, WAYS } from "./support/consumer.mjs";
import { projectPath, test } from "./support/sandbox.mjs";

// Taken before a sandbox changes HOME, under which cargo and npm keep their settings.
const TOOLS = { PATH: process.env.PATH, HOME: process.env.HOME };

/** The URL of a repository whose one commit is the working tree as it is now. */
function snapshot(repository) {
  const listed = execFileSync("git", ["ls-files", "-z", "-co", "--exclude-standard"], { cwd: projectPath("") });
  for (const file of String(listed).split("\0")) {
    if (file && existsSync(projectPath(file))) cpSync(projectPath(file), join(repository, file));
  }
  return commitAll(repository);
}

/**
 * Variables that make a build cheap: it gets a copy of the compiled dependencies, and our crate is not optimised.
 * Sharing the directory itself would replace binaries that other tests are running.
 */
function cheapBuild(dir) {
  const built = resolve(projectPath(""), process.env.CARGO_TARGET_DIR || "target", "release");
  for (const part of [".fingerprint", "build", "deps"]) {
    const copy = join(dir, "release", part);
    const names = readdirSync(join(built, part)).filter((name) => !name.includes("intercom"));
    mkdirSync(copy, { recursive: true });
    // Cargo compares times more finely than Node's copy keeps them.
    execFileSync("cp", ["-pR", ...names, copy], { cwd: join(built, part) });
  }
  const wrapper = join(dir, "unoptimised");
  writeFileSync(wrapper, '#!/bin/sh\nexec "$@" -C opt-level=0\n', { mode: 0o755 });
  return { CARGO_TARGET_DIR: dir, RUSTC_WORKSPACE_WRAPPER: wrapper };
}

test("installed from a git URL, it builds from source and does the main job", async ({ sandbox }) => {
  const url = snapshot(join(sandbox.home, "repository"));
  const prefix = join(sandbox.home, "global");
  const consumer = Consumer.createGlobal(prefix);
  const env = { ...TOOLS, npm_config_prefix: prefix, ...cheapBuild(join(sandbox.home, "target")) };
  await consumer.install(["--prefer-offline", ...documentedInstall(/^-g .*git\+/, url)], env);

  expect(existsSync(consumer.platformDir)).toBe(false);
  for (const way of Object.values(WAYS)) {
    expect(await consumer.runJob(sandbox.another(), way)).toBe(join(consumer.mainDir, "target/release/intercom"));
  }
  await consumer.runJobThroughBin(sandbox);
}, 1_200_000);
