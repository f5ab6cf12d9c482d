import { chmodSync, cpSync, mkdirSync, readdirSync, readFileSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { EXECUTABLE, projectPath } from "./sandbox.mjs";

export function writeTree(root, files) {
  for (const [name, contents] of Object.entries(files)) {
    mkdirSync(dirname(join(root, name)), { recursive: true });
    writeFileSync(join(root, name), contents);
  }
}

/** Every file below `root`, with its bytes. */
export function snapshot(root) {
  const names = readdirSync(root, { recursive: true }).filter((name) => statSync(join(root, name)).isFile());
  return Object.fromEntries(names.sort().map((name) => [name, readFileSync(join(root, name), "latin1")]));
}

/** How each kind of installation puts `atomic` into `bin`: the extension's place, and a symlink's target if it is one. */
export const LAYOUTS = {
  npm: ["lib/node_modules/@bastani/atomic/dist/builtin/intercom", "lib/node_modules/@bastani/atomic/dist/cli.js"],
  "standalone binary": ["versions/1/builtin/intercom", "versions/1/atomic"],
  pnpm: ["bin/global/5/node_modules/@bastani/atomic/dist/builtin/intercom"],
};

/** Installs a stand-in for Atomic on the sandbox's PATH. Its `probe.ts` prints whose modules it gets. */
export function installHost(sandbox, { layout = "npm", idPrefixes = true } = {}) {
  const root = join(sandbox.home, "host");
  const [place, target = "bin/atomic"] = LAYOUTS[layout];
  const dir = join(root, place);
  writeTree(root, { [target]: "", "bin/other": "" });
  if (target !== "bin/atomic") symlinkSync(join(root, target), join(root, "bin/atomic"));
  writeTree(dir, {
    "package.json": JSON.stringify({ name: "@bastani/intercom", version: "1.0.0", type: "module" }),
    "broker/client.ts": "export class IntercomClient { own = true }",
    "broker/spawn.ts": "export const spawnBrokerIfNeeded = (command: string) => command;",
    "session-target.ts": `export const resolveSessionTarget = () => ({ kind: "${idPrefixes ? "ambiguous_prefix" : "own"}" });`,
    "probe.ts": `
      import { IntercomClient, type SendResult } from "./broker/client.js";
      import { spawnBrokerIfNeeded } from "./broker/spawn.js";
      import { resolveSessionTarget } from "./session-target.js";
      const started = await spawnBrokerIfNeeded(process.argv[2], ["broker"]);
      const { kind } = resolveSessionTarget([{ id: "abc" }], "a");
      console.log(JSON.stringify({ own: new IntercomClient().own ?? false, started, kind }));`,
  });
  sandbox.path = join(root, "bin");
  return { root, dir };
}

/** A copy of the built package that a test may move or damage. Returns its executable. */
export function copyPackage(dir) {
  for (const file of ["package.json", "index.js", "intercom-native.node", "target/release/intercom"]) {
    cpSync(projectPath(file), join(dir, file));
  }
  chmodSync(join(dir, "target/release/intercom"), 0o755);
  return join(dir, "target/release/intercom");
}

/** Runs the executable to its end. No real host is on its PATH. */
export function intercom(sandbox, args, executable = EXECUTABLE) {
  return sandbox.start(executable, args, { env: { ...sandbox.env, PATH: sandbox.path ?? "" } }).exited;
}
