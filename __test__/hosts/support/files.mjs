import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";

export function writeText(path, text) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, text);
}

export const writeJson = (path, value) => writeText(path, `${JSON.stringify(value, null, 2)}\n`);
export const readText = (path) => (existsSync(path) ? readFileSync(path, "utf8") : undefined);
export const readJson = (path) => JSON.parse(readText(path) ?? "null");
