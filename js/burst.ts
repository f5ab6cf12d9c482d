// The first send of a tick is written at once. Those after it share a write, as each write wakes the broker.
import type { NativeClient } from "./native";

/** The connections that have sent in this tick. */
const senders = new Set<NativeClient>();
/** The connections on which frames wait. */
const unflushed = new Set<NativeClient>();
const now = Promise.resolve();

export function sendOver(connection: NativeClient, args: string, toSupervisor: boolean): number {
  const inBurst = senders.has(connection);
  const call = connection.send(args, toSupervisor, inBurst);
  scheduleFlush();
  (inBurst ? unflushed : senders).add(connection);
  return call;
}

/** Has the frames that wait on a connection written at the end of this tick. */
export function flushSoon(connection: NativeClient): void {
  scheduleFlush();
  unflushed.add(connection);
}

function scheduleFlush(): void {
  if (senders.size === 0 && unflushed.size === 0) now.then(flush);
}

function flush(): void {
  for (const connection of unflushed) connection.flush();
  unflushed.clear();
  senders.clear();
}
