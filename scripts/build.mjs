// Builds the addon, the executable and the JavaScript facade.
import { execFileSync } from "node:child_process";
import { copyFileSync, rmSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

process.chdir(fileURLToPath(new URL("..", import.meta.url)));

/** @param {string[]} args */
function cargo(...args) {
  execFileSync("cargo", [...args, "--release", "--locked", "--target-dir", "target"], { stdio: "inherit" });
}

/** @type {Record<string, string>} */
const LIBRARY = { darwin: "libintercom_native.dylib", win32: "intercom_native.dll" };

// Two builds, so that neither binary carries the other's dependencies.
cargo("rustc", "--lib", "--crate-type", "cdylib", "--features", "node");
// Overwriting a loaded library in place would crash the processes that use it.
rmSync("intercom-native.node", { force: true });
copyFileSync(`target/release/${LIBRARY[process.platform] ?? "libintercom_native.so"}`, "intercom-native.node");
cargo("build", "--bin", "intercom", "--features", "cli");

await build({ entryPoints: ["js/index.ts"], outfile: "index.js", bundle: true, platform: "node", target: "node20" });
