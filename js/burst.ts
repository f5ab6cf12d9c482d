// The first send of a tick is written at once. Those after it share a write, as each write wakes the broker.
import type { NativeClient } from "./native";

/** The links that have sent in this tick, and whether frames wait on them. */
const bursts = new Map<NativeClient, boolean>();
const now = Promise.resolve();
let flushesAtExit = false;

export function sendOver(link: NativeClient, args: string, toSupervisor: boolean): number {
  const inBurst = bursts.has(link);
  const call = link.send(args, toSupervisor, inBurst);
  if (bursts.size === 0) now.then(flush);
  bursts.set(link, inBurst);
  if (inBurst && !flushesAtExit) {
    flushesAtExit = true;
    process.on("exit", flush);
  }
  return call;
}

function flush(): void {
  for (const [link, hasFrames] of bursts) if (hasFrames) link.flush();
  bursts.clear();
}
