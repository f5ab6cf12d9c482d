// A stand-in for Atomic after 0.9.15, whose extension is one bundle and whose client sends frames that we do not know.
import { rmSync } from "node:fs";
import { join } from "node:path";
import { installHost, writeTree } from "./host.mjs";

const CLIENT = `
export class IntercomClient {
  own = true;
  joinGroup(group) {
    return { type: "join_group", group };
  }
}
`;

/**
 * Installs it on the sandbox's PATH, in place of an earlier host of this layout. `index.bundle.mjs` prints whose client
 * it has. With `looseFiles`, `broker/*.ts` are still there, and nothing loads them.
 */
export function installBundledHost(sandbox, { layout, version = "0.9.87", looseFiles = true } = {}) {
  const root = join(sandbox.home, "host");
  rmSync(root, { recursive: true, force: true });
  const host = installHost(sandbox, { layout });
  rmSync(host.dir, { recursive: true });
  const resources = { extensions: ["./index.bundle.mjs"] };
  const manifest = { name: "@bastani/intercom", version, type: "module", main: "./index.bundle.mjs" };
  writeTree(host.dir, {
    "package.json": JSON.stringify({ ...manifest, atomic: resources, pi: resources }),
    "index.bundle.mjs": `${CLIENT}console.log(JSON.stringify({ own: new IntercomClient().own }));\n`,
    "broker/broker.bundle.mjs": "",
    ...(looseFiles && { "broker/client.ts": "export class IntercomClient {}", "broker/broker.ts": "" }),
  });
  return host;
}
