// The first send of a tick is written at once. Those after it share a write, as each write wakes the broker.
import type { NativeClient } from "./native";

/** The connections that have sent in this tick, and whether frames wait on them. */
const bursts = new Map<NativeClient, boolean>();
const now = Promise.resolve();
let flushesAtExit = false;

export function sendOver(connection: NativeClient, args: string, toSupervisor: boolean): number {
  const inBurst = bursts.has(connection);
  const call = connection.send(args, toSupervisor, inBurst);
  if (bursts.size === 0) now.then(flush);
  bursts.set(connection, inBurst);
  if (inBurst && !flushesAtExit) {
    flushesAtExit = true;
    process.on("exit", flush);
  }
  return call;
}

function flush(): void {
  for (const [connection, hasFrames] of bursts) if (hasFrames) connection.flush();
  bursts.clear();
}
