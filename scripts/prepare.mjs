// Builds when a package manager installs this package from git, or packs a checkout that is not built yet.
import { existsSync, realpathSync } from "node:fs";
import { isAbsolute, join, relative } from "node:path";
import { ADDON, executableName, ROOT } from "./platforms.mjs";

// npm also runs `prepare` for `npm ci` in a checkout. What sets that apart is where npm was called from.
const caller = relative(realpathSync(ROOT), realpathSync(process.env.INIT_CWD ?? ROOT));
const isDependency = caller.startsWith("..") || isAbsolute(caller);
const outputs = [ADDON, `target/release/${executableName(process.platform)}`, "index.js", "bin.js"];
const isBuilt = outputs.every((output) => existsSync(join(ROOT, output)));

if (!isBuilt && (isDependency || process.env.npm_lifecycle_event === "prepack")) await import("./build.mjs");
