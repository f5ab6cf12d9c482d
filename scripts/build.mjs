// Builds the addon, the executables and the JavaScript facade.
//
//   build.mjs                                               for this machine, into the checkout
//   build.mjs --quick                                       the same, incrementally and barely optimised
//   build.mjs --platform NAME [--zig] [-- CARGO ARGUMENTS]  for a platform package, into npm/NAME
import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync, renameSync } from "node:fs";
import { basename, dirname, resolve } from "node:path";
import { parseArgs } from "node:util";
import { ADDON, executableNames, GLIBC_FLOOR, hostPlatform, libraryName, ROOT, TARGETS } from "./platforms.mjs";

const { values, positionals } = parseArgs({
  options: { platform: { type: "string" }, zig: { type: "boolean" }, quick: { type: "boolean" } },
  allowPositionals: true,
});
const platform = values.platform ?? hostPlatform();
const targetDir = resolve(ROOT, process.env.CARGO_TARGET_DIR || "target");
const profile = values.quick ? { name: "dev", dir: "debug" } : { name: "release", dir: "release" };
process.chdir(ROOT);

/** The Rust target, or `""` for the toolchain's own. */
function rustTarget() {
  if (!values.platform) return "";
  const target = TARGETS[platform];
  if (!target) throw new Error(`Unknown platform ${platform}. Choose from: ${Object.keys(TARGETS).join(", ")}`);
  return values.zig ? target.replace("msvc", "gnu") : target;
}
const target = rustTarget();

/** @param {string[]} args */
function cargo(...args) {
  const floor = values.zig && platform.endsWith("-gnu") ? `.${GLIBC_FLOOR}` : "";
  if (target) args.push("--target", target + floor);
  // A shared library needs a dynamic musl, and Windows users may lack the Visual C++ runtime.
  const crt = platform.endsWith("-musl") ? "-" : target.endsWith("-msvc") ? "+" : "";
  const flags = crt ? { RUSTFLAGS: `${process.env.RUSTFLAGS ?? ""} -Ctarget-feature=${crt}crt-static` } : {};
  const program = values.zig ? "cargo-zigbuild" : "cargo";
  try {
    execFileSync(program, [...args, "--profile", profile.name, "--locked", "--target-dir", targetDir, ...positionals], {
      stdio: "inherit",
      env: { ...process.env, ...flags },
    });
  } catch (error) {
    const isMissing = error instanceof Error && "code" in error && error.code === "ENOENT";
    if (isMissing) console.error(`Building intercom-native from source needs ${program}, which is not on PATH.`);
    process.exit(1);
  }
}

/**
 * Replaces a file in one step: overwriting it in place would crash the processes that use it.
 * @param {string} built
 * @param {string} destination
 */
function deliver(built, destination) {
  const source = resolve(targetDir, target, profile.dir, built);
  if (source === resolve(destination)) return;
  mkdirSync(dirname(destination), { recursive: true });
  copyFileSync(source, `${destination}.new`);
  renameSync(`${destination}.new`, destination);
}

// Two builds, so that neither binary carries the other's dependencies.
cargo("rustc", "--lib", "--crate-type", "cdylib", "--features", "node");
deliver(libraryName(platform), target ? `npm/${platform}/${ADDON}` : ADDON);
const executables = executableNames(platform);
cargo("build", "--features", "cli", ...executables.map((name) => `--bin=${basename(name, ".exe")}`));
for (const name of executables) deliver(name, target ? `npm/${platform}/${name}` : `target/release/${name}`);

await import("./bundle.mjs");
