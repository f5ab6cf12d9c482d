import type { InboundMessageEntry as Entry, InboundIdleClaim } from "../index";
import { addressOf, stringOrNothing } from "./convert";
import { native } from "./native";

/** Rust has the order and the rules; this class maps its slots to the caller's objects and back. */
export class InboundIdleQueue {
  readonly #queue = new native.Queue();
  readonly #entries = new Map<number, Entry>();
  /** Ascending. One object can be queued more than once. */
  readonly #slots = new Map<Entry, number[]>();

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
    const slot = this.#slots.get(entry)?.[0];
    if (slot === undefined) return false;
    this.#queue.remove(slot);
    this.#take(slot);
    return true;
  }

  drain(): Entry[] {
    return this.#queue.drain().map((slot) => this.#take(slot));
  }

  clear(): void {
    this.#queue.clear();
    this.#entries.clear();
    this.#slots.clear();
  }

  claimOrdinarySourceTargets(runId: string, targets: readonly string[], terminalAt = Infinity): InboundIdleClaim {
    const claim = this.#queue.claim(runId, targets, terminalAt);
    const taken = claim.slots().map((slot) => ({ slot, entry: this.#take(slot) }));
    return {
      entries: taken.map(({ entry }) => entry),
      rollbackFrom: (index) => {
        const restored = this.#queue.rollBack(claim, index);
        for (const { slot, entry } of taken.slice(taken.length - restored)) this.#put(slot, entry);
      },
    };
  }

  #put(slot: number, entry: Entry): void {
    this.#entries.set(slot, entry);
    const slots = this.#slots.get(entry);
    if (slots) slots.splice(slots.findLastIndex((other) => other < slot) + 1, 0, slot);
    else this.#slots.set(entry, [slot]);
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

/** The broker relays `source` unchecked. A run id of another type names a run, but none that can be claimed. */
function runIdOf(value: unknown): string | undefined {
  return value === undefined ? undefined : (stringOrNothing(value) ?? "");
}
