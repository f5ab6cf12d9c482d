// Reads from a binary which platform it is for.

/** @type {Record<number, string>} The processor numbers of ELF, Mach-O and PE, which do not collide. */
const CPUS = Object.fromEntries([
  ...[0x3e, 0x1000007, 0x8664].map((number) => [number, "x64"]),
  ...[0xb7, 0x100000c, 0xaa64].map((number) => [number, "arm64"]),
]);

/** A name such as `linux-x64-gnu`. @param {Buffer} binary */
export function platformOf(binary) {
  const magic = binary.toString("latin1", 0, 4);
  if (magic === "\x7fELF") {
    return `linux-${CPUS[binary.readUInt16LE(18)]}-${binary.includes("\0libc.so.6\0") ? "gnu" : "musl"}`;
  }
  if (magic === "\xcf\xfa\xed\xfe") return `darwin-${CPUS[binary.readUInt32LE(4)]}`;
  if (magic.startsWith("MZ")) return `win32-${CPUS[binary.readUInt16LE(binary.readUInt32LE(0x3c) + 4)]}`;
  return "no known platform";
}

/**
 * A glibc version after `floor` that the binary needs, if there is one.
 * @param {Buffer} binary
 * @param {string} floor
 */
export function glibcAfter(binary, floor) {
  const needed = binary.toString("latin1").match(/(?<=\0GLIBC_)[\d.]+(?=\0)/g) ?? [];
  return needed.find((version) => version.localeCompare(floor, "en", { numeric: true }) > 0);
}
