// Which platform package fits this process.
import { readFileSync } from "node:fs";

export const PREBUILT_PLATFORMS: readonly string[] = [
  "darwin-arm64",
  "darwin-x64",
  "linux-arm64-gnu",
  "linux-arm64-musl",
  "linux-x64-gnu",
  "linux-x64-musl",
  "win32-x64",
];

let platform: string | undefined;

export function currentPlatform(): string {
  platform ??= `${process.platform}-${process.arch}${process.platform === "linux" ? `-${libc()}` : ""}`;
  return platform;
}

/** The C library that this process has loaded. The machine's `ldd` may belong to another. */
function libc(): "gnu" | "musl" {
  try {
    return /\/libc(\.so\.6|-2\.[\d.]+so)/.test(readFileSync("/proc/self/maps", "utf8")) ? "gnu" : "musl";
  } catch {
    // Far slower, but needs no /proc.
    const report: { header?: { glibcVersionRuntime?: string } } = process.report.getReport();
    return report.header?.glibcVersionRuntime ? "gnu" : "musl";
  }
}
