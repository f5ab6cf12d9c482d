// Packs the tarballs that are published, from what is already built.
//
//   pack.mjs [--out DIR] [PLATFORM...]  the main package and those in npm/, all of them by default
//   pack.mjs [--out DIR] --local        the main package and this machine's, from the checkout's own build
//
// The checkout's package.json cannot list the platform packages: `npm ci` fails on a version that is not published yet.
import { execSync } from "node:child_process";
import { chmodSync, copyFileSync, cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join, resolve } from "node:path";
import { parseArgs } from "node:util";
import { glibcAfter, platformOf } from "./binary-format.mjs";
import { ADDON, executableNames, GLIBC_FLOOR, hostPlatform, ROOT, TARGETS } from "./platforms.mjs";

const { values, positionals } = parseArgs({
  options: { out: { type: "string", default: join(ROOT, "dist") }, local: { type: "boolean" } },
  allowPositionals: true,
});

/**
 * `files` keep their places, and `binaries` go to the package's top.
 * @typedef {{ manifest: Record<string, unknown>, files?: string[], binaries?: string[] }} Package
 */

/** @param {string} dir @returns {Record<string, unknown>} */
const readManifest = (dir) => JSON.parse(readFileSync(join(ROOT, dir, "package.json"), "utf8"));

const { private: _, scripts, devDependencies, allowScripts, ava, ...published } = readManifest(".");
const { version, license } = published;
// Provenance is refused unless the manifest names the repository that the workflow runs in.
const { GITHUB_SERVER_URL: server, GITHUB_REPOSITORY: repo } = process.env;
const repository = server && repo ? { type: "git", url: `git+${server}/${repo}.git` } : published.repository;

/** @returns {Package} */
function mainPackage() {
  const listed = /** @type {string[]} */ (published.files);
  const files = listed.filter((file) => file !== ADDON && !file.startsWith("target/"));
  const optional = Object.keys(TARGETS).map((platform) => [readManifest(`npm/${platform}`).name, version]);
  const manifest = { ...published, repository, files, optionalDependencies: Object.fromEntries(optional) };
  return { manifest, files: [...files, "README.md"] };
}

/** @param {string} platform @returns {Package} */
function platformPackage(platform) {
  const executables = executableNames(platform);
  const binaries = values.local
    ? [ADDON, ...executables.map((name) => `target/release/${name}`)]
    : [ADDON, ...executables].map((name) => `npm/${platform}/${name}`);
  for (const file of binaries) {
    const binary = readFileSync(join(ROOT, file));
    if (platformOf(binary) !== platform) throw new Error(`${file} is built for ${platformOf(binary)}, not ${platform}`);
    const glibc = !values.local && glibcAfter(binary, GLIBC_FLOOR);
    if (glibc) throw new Error(`${file} needs glibc ${glibc}, which is after ${GLIBC_FLOOR}. Build it with --zig.`);
  }
  return { manifest: { ...readManifest(`npm/${platform}`), version, license, repository }, binaries };
}

/** @param {Package} contents */
function pack({ manifest, files = [], binaries = [] }) {
  const stage = mkdtempSync(join(tmpdir(), "intercom-pack-"));
  try {
    writeFileSync(join(stage, "package.json"), `${JSON.stringify(manifest, null, 2)}\n`);
    for (const file of [...files, "LICENSE"]) cpSync(join(ROOT, file), join(stage, file), { recursive: true });
    for (const file of binaries) {
      const name = basename(file);
      copyFileSync(join(ROOT, file), join(stage, name));
      // Artifacts that pass between CI jobs lose their modes.
      chmodSync(join(stage, name), name === ADDON ? 0o644 : 0o755);
    }
    execSync("npm pack --loglevel=error", { cwd: stage });
    const tarball = `${manifest.name}-${version}.tgz`;
    mkdirSync(values.out, { recursive: true });
    copyFileSync(join(stage, tarball), join(values.out, tarball));
    console.log(resolve(values.out, tarball));
  } finally {
    rmSync(stage, { recursive: true });
  }
}

const platforms = values.local ? [hostPlatform()] : positionals.length > 0 ? positionals : Object.keys(TARGETS);
for (const contents of [...platforms.map(platformPackage), mainPackage()]) pack(contents);
