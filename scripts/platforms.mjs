// The platforms that have a package in npm/, and what their files are called.
import { fileURLToPath } from "node:url";

export const ROOT = fileURLToPath(new URL("..", import.meta.url));
export const ADDON = "intercom-native.node";
/** The oldest glibc that the host agent itself runs on. */
export const GLIBC_FLOOR = "2.17";

/** @type {Record<string, string>} Each platform's Rust target. */
export const TARGETS = {
  "darwin-arm64": "aarch64-apple-darwin",
  "darwin-x64": "x86_64-apple-darwin",
  "linux-arm64-gnu": "aarch64-unknown-linux-gnu",
  "linux-arm64-musl": "aarch64-unknown-linux-musl",
  "linux-x64-gnu": "x86_64-unknown-linux-gnu",
  "linux-x64-musl": "x86_64-unknown-linux-musl",
  "win32-x64": "x86_64-pc-windows-msvc",
};

export function hostPlatform() {
  const platform = `${process.platform}-${process.arch}`;
  if (process.platform !== "linux") return platform;
  const report = /** @type {{ header: { glibcVersionRuntime?: string } }} */ (process.report.getReport());
  return `${platform}-${report.header.glibcVersionRuntime ? "gnu" : "musl"}`;
}

/** Windows has no `exec`, so the broker stays in `intercom` there. @param {string} platform */
export function executableNames(platform) {
  return platform.startsWith("win32") ? ["intercom.exe"] : ["intercom", "intercom-broker"];
}

/** What cargo calls the addon. @param {string} platform */
export function libraryName(platform) {
  if (platform.startsWith("win32")) return "intercom_native.dll";
  return platform.startsWith("darwin") ? "libintercom_native.dylib" : "libintercom_native.so";
}
