// Where the addon and the executable are.
import { join } from "node:path";

export function loadAddon(): unknown {
  return require(join(__dirname, "intercom-native.node"));
}

export function executablePath(): string {
  return join(__dirname, "target", "release", process.platform === "win32" ? "intercom.exe" : "intercom");
}
