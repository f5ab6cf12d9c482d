import type { InboundMessageEntry as Entry, InboundIdleClaim, Message } from "../index";
import { addressOf, stringOrNothing } from "./convert";
import { native } from "./native";
import { type Unread, unreadOf, type Watcher } from "./unread";

/** For each claim whose messages are not yet read, the function that makes them so. */
const unsettled = new WeakMap<InboundIdleClaim, () => void>();

/** A claim's messages count as read at the end of the tick. After this call, only when the result is called. */
export function settleLater(claim: InboundIdleClaim): () => void {
  const settle = unsettled.get(claim);
  unsettled.delete(claim);
  return () => settle?.();
}

/**
 * Rust has the order and the rules; this class maps its slots to the caller's objects and back. A message that a
 * listener puts here stays unread until it is taken out.
 */
export class InboundIdleQueue {
  readonly #queue = new native.Queue();
  readonly #entries = new Map<number, Entry>();
  /** Ascending. One object can be queued more than once. */
  readonly #slots = new Map<Entry, number[]>();
  readonly #watcher: Watcher = {
    withdrawn: (message) => this.#discard(message),
    takenOut: (message) => this.#discard(message),
  };
  #clearings = 0;

  get size(): number {
    return this.#entries.size;
  }

  enqueue(entry: Entry): void {
    // Any object can be queued, as in the reference. One without a sender is never claimed.
    const { from, message }: Partial<Entry> = entry;
    const slot = this.#queue.enqueue({
      from: from ? addressOf(from) : { id: "", name: undefined },
      isAsk: Boolean(message?.expectsReply),
      timestamp: Number(message?.timestamp),
      runId: runIdOf(message?.source?.subagentRunId),
    });
    this.#put(slot, entry);
  }

  has(entry: Entry): boolean {
    return this.#slots.has(entry);
  }

  remove(entry: Entry): boolean {
    if (!this.has(entry) || !mayGive(entry)) return false;
    const slot = this.#slots.get(entry)?.[0] as number;
    this.#queue.remove(slot);
    passOn(this.#take(slot));
    return true;
  }

  drain(): Entry[] {
    const entries = this.#queue.drain().map((slot) => this.#take(slot));
    const given = entries.filter(mayGive);
    given.forEach(passOn);
    return given;
  }

  clear(): void {
    for (const entry of this.#entries.values()) unreadIn(entry)?.requeue();
    this.#clearings++;
    this.#queue.clear();
    this.#entries.clear();
    this.#slots.clear();
  }

  claimOrdinarySourceTargets(runId: string, targets: readonly string[], terminalAt = Infinity): InboundIdleClaim {
    const claim = this.#queue.claim(runId, targets, terminalAt);
    const taken = claim.slots().map((slot) => ({ slot, entry: this.#take(slot) }));
    const clearings = this.#clearings;
    const rollBack = (index: number): void => {
      if (clearings !== this.#clearings) for (const { entry } of taken.slice(index)) unreadIn(entry)?.requeue();
      const restored = this.#queue.rollBack(claim, index);
      for (const { slot, entry } of taken.splice(taken.length - restored)) this.#put(slot, entry);
    };
    const entries = taken.map(({ entry }) => entry);
    const withdrawn = entries.filter((entry) => !mayGive(entry));
    if (withdrawn.length > 0) {
      rollBack(0);
      for (const { message } of withdrawn) this.#discard(message);
      return this.claimOrdinarySourceTargets(runId, targets, terminalAt);
    }

    const result = { entries, rollbackFrom: rollBack };
    unsettled.set(result, () => {
      for (const { entry } of taken) passOn(entry);
    });
    queueMicrotask(() => settleLater(result)());
    return result;
  }

  #discard(message: Message): void {
    for (const [slot, entry] of this.#entries) {
      if (entry.message !== message) continue;
      this.#queue.remove(slot);
      this.#take(slot);
    }
  }

  #put(slot: number, entry: Entry): void {
    this.#entries.set(slot, entry);
    const slots = this.#slots.get(entry);
    if (slots) slots.splice(slots.findLastIndex((other) => other < slot) + 1, 0, slot);
    else this.#slots.set(entry, [slot]);

    const unread = unreadIn(entry);
    unread?.owner.watchers.add(this.#watcher);
    unread?.keep();
  }

  #take(slot: number): Entry {
    const entry = this.#entries.get(slot) as Entry;
    const slots = this.#slots.get(entry) as number[];
    this.#entries.delete(slot);
    if (slots.length === 1) this.#slots.delete(entry);
    else slots.splice(slots.indexOf(slot), 1);
    return entry;
  }
}

function unreadIn(entry: Entry): Unread | undefined {
  return unreadOf(entry.message);
}

function mayGive(entry: Entry): boolean {
  return unreadIn(entry)?.give() ?? true;
}

function passOn(entry: Entry): void {
  unreadIn(entry)?.passOn();
}

/** The broker relays `source` unchecked. A run id of another type names a run, but none that can be claimed. */
function runIdOf(value: unknown): string | undefined {
  return value === undefined ? undefined : (stringOrNothing(value) ?? "");
}
