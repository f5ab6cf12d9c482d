// Describes what JSON.parse makes of each document on standard input, in the notation of fuzz_targets/json.rs.
// A batch is a 4-byte size, then documents that each have one too. The answer is a size, then UTF-16.
import { readSync, writeSync } from "node:fs";

const MAX_LEVELS = 8;

function read(size) {
  const bytes = Buffer.allocUnsafe(size);
  for (let at = 0; at < size; ) {
    const count = readSync(0, bytes, at, size - at);
    if (count === 0) process.exit(0);
    at += count;
  }
  return bytes;
}

function describe(value, level) {
  if (typeof value === "string") return `s${value.length}:${value}${JSON.stringify(value)}${Buffer.byteLength(value)}`;
  if (typeof value === "number") {
    return Number.isFinite(value) ? `n${new BigUint64Array(Float64Array.of(value).buffer)[0]}` : "infinite";
  }
  if (value === null || typeof value === "boolean") return String(value);
  if (level === MAX_LEVELS) return "deep";
  if (Array.isArray(value)) return `[${value.map((item) => `${describe(item, level + 1)},`).join("")}]`;
  const keys = Object.keys(value).sort();
  return `{${keys.map((key) => `${key.length}:${key}${describe(value[key], level + 1)},`).join("")}}`;
}

function judge(text) {
  try {
    return describe(JSON.parse(text), 0);
  } catch (error) {
    if (error instanceof SyntaxError) return "invalid";
    throw error;
  }
}

Error.stackTraceLimit = 0;
for (;;) {
  const batch = read(read(4).readUInt32BE());
  let verdicts = "";
  for (let at = 0; at < batch.length; ) {
    const end = at + 4 + batch.readUInt32BE(at);
    verdicts += `${judge(batch.toString("utf8", at + 4, end))}\n`;
    at = end;
  }
  const answer = Buffer.from(`\0\0${verdicts}`, "utf16le");
  answer.writeUInt32BE(answer.length - 4);
  for (let at = 0; at < answer.length; ) at += writeSync(1, answer, at);
}
