// One connection's unread messages: those that wait for a listener, and those that a listener keeps.
import type { Message, SessionInfo } from "../index";
import type { NativeClient } from "./native";
import { type Owner, readOffered, Unread, type Watcher } from "./unread";

export interface Listeners {
  exist(): boolean;
  call(unread: Unread): void;
}

const open = new Set<Inbox>();

/** What a process has read must not come again, and what it has sent must leave, although it ends at once. */
function flushAtExit(): void {
  for (const inbox of open) {
    readOffered(inbox);
    inbox.connection.flushAcks();
  }
}

export class Inbox implements Owner {
  readonly kept = new Map<number, Unread>();
  readonly watchers = new Set<Watcher>();
  /** In order of arrival. */
  readonly #waiting = new Map<number, Unread>();

  constructor(
    readonly connection: NativeClient,
    private readonly listeners: Listeners,
  ) {
    if (open.size === 0) process.on("exit", flushAtExit);
    open.add(this);
  }

  /** A message that no broker keeps is offered at once, as nothing would bound how many wait. */
  receive(arrival: number | null, from: SessionInfo, message: Message, fromChild: boolean): void {
    const unread = new Unread(this, arrival, from, message, fromChild ? "supervisor" : undefined);
    this.offerWaiting();
    if (arrival === null || this.listeners.exist()) unread.offer(this.listeners.call);
    else this.#waiting.set(arrival, unread);
  }

  offerWaiting(): void {
    if (this.#waiting.size === 0) return;
    for (const [arrival, unread] of this.#waiting) {
      if (!this.listeners.exist()) return;
      this.#waiting.delete(arrival);
      unread.offer(this.listeners.call);
    }
  }

  withdraw(arrival: number): void {
    this.#waiting.delete(arrival);
    this.kept.get(arrival)?.drop();
  }

  endAsk(senderId: string, messageId: string): void {
    for (const watcher of this.watchers) watcher.askEnded?.(senderId, messageId);
  }

  noteHeldReply(messageId: string): void {
    for (const watcher of this.watchers) watcher.replyHeld?.(messageId);
  }

  /** Call this while the session is still open: afterwards Rust no longer tells which messages were withdrawn. */
  prepareToLeave(): void {
    readOffered(this);
    for (const unread of this.kept.values()) unread.give();
  }

  close(): void {
    this.#waiting.clear();
    open.delete(this);
    if (open.size === 0) process.off("exit", flushAtExit);
  }
}
