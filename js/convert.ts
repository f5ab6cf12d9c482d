// Values as they cross to and from the addon.
import type { SessionInfo } from "../index";
import type { Address, ErrorData, Variables } from "./native";

/** `process.env` as it is now. Rust cannot read it: its changes do not reach C in workers or under Bun. */
export function variables(): Variables {
  const set: Variables = {};
  for (const [name, value] of Object.entries(process.env)) if (typeof value === "string") set[name] = value;
  return set;
}

export function stringOrNothing(value: unknown): string | undefined {
  return typeof value === "string" ? value : undefined;
}

export function addressOf(session: SessionInfo): Address {
  return { id: session.id, name: stringOrNothing(session.name) };
}

export function toError({ code, message }: ErrorData): Error {
  return Object.assign(new Error(message), { code });
}

export interface Deferred<T> {
  promise: Promise<T>;
  resolve(value: T): void;
  reject(error: unknown): void;
}

/** `Promise.withResolvers`, which Node 20 lacks. */
export function deferred<T>(): Deferred<T> {
  let resolve!: Deferred<T>["resolve"];
  let reject!: Deferred<T>["reject"];
  const promise = new Promise<T>((...settlers) => {
    [resolve, reject] = settlers;
  });
  return { promise, resolve, reject };
}

/** Numbers objects by identity, from 1, without keeping them alive. */
export function numbering(): (object: object) => number {
  const numbers = new WeakMap<object, number>();
  let last = 0;
  return (object) => {
    if (!numbers.has(object)) numbers.set(object, ++last);
    return numbers.get(object) as number;
  };
}
