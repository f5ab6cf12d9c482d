// Builds when a package manager installs this package from git, or packs a checkout that is not built yet.
import { existsSync, realpathSync } from "node:fs";
import { isAbsolute, join, relative } from "node:path";
import { ADDON, executableNames, ROOT } from "./platforms.mjs";

// npm also runs `prepare` for `npm ci` in a checkout. What sets that apart is where npm was called from.
const caller = relative(realpathSync(ROOT), realpathSync(process.env.INIT_CWD ?? ROOT));
const isDependency = caller.startsWith("..") || isAbsolute(caller);
const executables = executableNames(process.platform).map((name) => `target/release/${name}`);
const outputs = [ADDON, ...executables, "index.js", "bin.js"];
const isBuilt = outputs.every((output) => existsSync(join(ROOT, output)));

if (!isBuilt && (isDependency || process.env.npm_lifecycle_event === "prepack")) await import("./build.mjs");
