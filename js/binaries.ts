// Where the addon and the executable are: an override, else a build in this directory, else the platform package.
import { accessSync, chmodSync, constants, existsSync, readFileSync, realpathSync, statSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { version } from "../package.json";
import { currentPlatform, PREBUILT_PLATFORMS } from "./platform";

const ADDON = "intercom-native.node";
const EXECUTABLE = process.platform === "win32" ? "intercom.exe" : "intercom";

/** A file's path. With a `problem`, it is only where the file was expected. */
export interface Location {
  path: string;
  problem?: string;
}

export function loadAddon(): unknown {
  const path = usable(locate("INTERCOM_NATIVE_ADDON", ADDON, ADDON));
  try {
    return require(path);
  } catch (cause) {
    const complaint = cause instanceof Error ? cause.message : String(cause);
    throw installError(
      `Cannot load ${path}: ${complaint}\nIf the file is damaged or was built for another system, reinstall intercom-native.`,
      { cause },
    );
  }
}

export function brokerBinaryPath(): string {
  return usable(locateExecutable());
}

export function locateExecutable(): Location {
  const { path, problem } = locate("INTERCOM_NATIVE_BINARY", join("target", "release", EXECUTABLE), EXECUTABLE);
  return { path, problem: problem ?? makeRunnable(path) };
}

function usable({ path, problem }: Location): string {
  if (problem) throw installError(problem);
  return path;
}

function installError(message: string, options?: ErrorOptions): Error {
  return Object.assign(new Error(message, options), { code: "BAD_INSTALL" });
}

function locate(variable: string, built: string, packaged: string): Location {
  const override = process.env[variable];
  if (override) {
    const path = resolve(override);
    const isFile = existsSync(path) && statSync(path).isFile();
    return isFile
      ? { path }
      : { path, problem: `${variable} names ${path}, which is not a file. Correct or unset it.` };
  }
  const local = join(__dirname, built);
  if (existsSync(local)) return { path: local };

  const platform = currentPlatform();
  if (!PREBUILT_PLATFORMS.includes(platform)) {
    const fix = "Install it from its git repository, which builds it with Rust.";
    return { path: local, problem: `intercom-native has no prebuilt package for ${platform}. ${fix}` };
  }
  const name = `intercom-native-${platform}`;
  const install = `npm install ${name}@${version}`;
  const dir = findPackage(name);
  if (!dir && !existsSync(__dirname)) {
    const cause = `intercom-native was bundled from ${__dirname}, which is not there, so it cannot find ${packaged}.`;
    const fix = `Set INTERCOM_NATIVE_ADDON to the path of ${ADDON}, and INTERCOM_NATIVE_BINARY to that of ${EXECUTABLE}.`;
    return { path: local, problem: `${cause} ${fix} Both are in the package ${name}.` };
  }
  if (!dir) {
    const fix = `Reinstall intercom-native on this machine without --omit=optional, or run: ${install}`;
    return { path: local, problem: `The package ${name}, which holds ${packaged}, is not installed. ${fix}` };
  }
  const path = join(dir, packaged);
  const found = versionOf(dir);
  if (found !== version) return { path, problem: `${dir} is version ${found}, not ${version}. Run: ${install}` };
  return existsSync(path) ? { path } : { path, problem: `${path} is missing. Delete ${dir} and run: ${install}` };
}

/** Looks at real files first, because a compiled Bun host cannot resolve package names outside its own bundle. */
function findPackage(name: string): string | undefined {
  const realDir = existsSync(__dirname) ? realpathSync(__dirname) : __dirname;
  const nearest = packageAbove(__dirname, name) ?? packageAbove(realDir, name);
  if (nearest) return nearest;
  try {
    // Yarn's Plug'n'Play has no node_modules.
    return dirname(require.resolve(`${name}/package.json`));
  } catch {
    return undefined;
  }
}

function packageAbove(dir: string, name: string): string | undefined {
  const candidate = join(dir, "node_modules", name);
  if (existsSync(join(candidate, "package.json"))) return candidate;
  return dirname(dir) === dir ? undefined : packageAbove(dirname(dir), name);
}

function versionOf(packageDir: string): string {
  try {
    return String(JSON.parse(readFileSync(join(packageDir, "package.json"), "utf8")).version);
  } catch {
    return "unknown";
  }
}

/** Some package managers and archives drop the executable bit. Returns the problem if it cannot be put back. */
function makeRunnable(path: string): string | undefined {
  try {
    accessSync(path, constants.X_OK);
    return undefined;
  } catch {
    try {
      chmodSync(path, statSync(path).mode | 0o111);
      accessSync(path, constants.X_OK);
      return undefined;
    } catch {
      return `${path} is not executable. As its owner, run: chmod +x "${path}"\nIf it is on a noexec mount, copy it elsewhere and set INTERCOM_NATIVE_BINARY.`;
    }
  }
}
