import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { eventually } from "./assertions.mjs";
import { lines } from "./cli.mjs";
import { names } from "./records.mjs";
import { fixturePath, RUNTIMES } from "./sandbox.mjs";

/** Starts the stand-in for a host's own broker, of this kind. */
export async function startOtherBroker(sandbox, kind, variables = {}) {
  const env = { ...process.env, ...sandbox.env, OTHER_BROKER: kind, ...variables };
  const broker = sandbox.start(RUNTIMES.Node, [fixturePath("other-broker.mjs")], { env });
  await once(broker.stdout, "data");
  return broker;
}

/** The types of all frames that it has been sent. */
export function framesSent(sandbox) {
  return new Set(lines(readFileSync(join(sandbox.home, "other-broker.log"), "utf8")));
}

/** The pid of our own broker. */
export const ownPid = (sandbox) => Number(readFileSync(join(sandbox.intercomDir, "native.pid"), "utf8"));

/** Waits until a client's group has just these names. */
export function expectGroup(client, expected) {
  return eventually(async () => expect(names(await client.listSessions()).sort()).toEqual(expected));
}
