// Builds when a package manager installs this package from git, or packs a checkout that is not built yet.
import { execSync } from "node:child_process";
import { existsSync, realpathSync } from "node:fs";
import { isAbsolute, join, relative } from "node:path";
import { ADDON, executableNames, ROOT } from "./platforms.mjs";

// npm also runs `prepare` for `npm ci` in a checkout. What sets that apart is where npm was called from.
const caller = relative(realpathSync(ROOT), realpathSync(process.env.INIT_CWD ?? ROOT));
const isDependency = caller.startsWith("..") || isAbsolute(caller);
const executables = executableNames(process.platform).map((name) => `target/release/${name}`);
const outputs = [ADDON, ...executables, "index.js", "bin.js"];
const isBuilt = outputs.every((output) => existsSync(join(ROOT, output)));

/** Before npm 12, `-g` also applies to the install that prepares the clone, which then gets no devDependencies. */
function installBuildTools() {
  if (process.env.npm_config_global !== "true" || existsSync(join(ROOT, "node_modules"))) return;
  if (process.env.npm_config_install_links !== "true") {
    console.error("Add --install-links. Without it, this npm installs only a link to a clone that it then deletes.");
    process.exit(1);
  }
  execSync("npm ci --global=false --include=dev --ignore-scripts --no-audit", { cwd: ROOT, stdio: "inherit" });
}

if (!isBuilt && (isDependency || process.env.npm_lifecycle_event === "prepack")) {
  installBuildTools();
  await import("./build.mjs");
}
