// Bundles the JavaScript facade and the bin.
import { chmodSync } from "node:fs";
import { join } from "node:path";
import { build } from "esbuild";
import { ROOT } from "./platforms.mjs";

await build({
  absWorkingDir: ROOT,
  entryPoints: ["js/index.ts", "js/bin.ts"],
  outdir: ".",
  bundle: true,
  platform: "node",
  target: "node20",
});
chmodSync(join(ROOT, "bin.js"), 0o755);
