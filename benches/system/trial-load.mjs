// One trial of loading a client module. It imports nothing that the module might otherwise have to load.
import { createRequire } from "node:module";

/** @type {import("./plan.mjs").ClientTrial} */
const { module, figure = "Module load, ms" } = JSON.parse(process.argv[2] ?? "");
const require = createRequire(import.meta.url);
const startedAt = performance.now();
require(module);
const ms = performance.now() - startedAt;
console.log(JSON.stringify({ [figure]: ms }));
