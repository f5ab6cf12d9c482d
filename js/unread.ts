// A message from its arrival until it is read. Rust decides whether it may still be passed on.
import type { Message, SessionInfo } from "../index";
import { flushSoon } from "./burst";
import { type NativeClient, Progress } from "./native";

/** Hears what becomes of a session's messages. */
export interface Watcher {
  withdrawn(message: Message): void;
  /** It goes to the model ahead of its turn in a queue. */
  takenOut?(message: Message): void;
  askEnded?(senderId: string, messageId: string): void;
  replyHeld?(messageId: string): void;
}

/** What the unread messages of one connection share. */
export interface Owner {
  connection: NativeClient;
  /** The messages that a listener keeps, by arrival number. */
  kept: Map<number, Unread>;
  watchers: Set<Watcher>;
}

/** The message that a listener is being called with. */
let offered: Unread | undefined;
const keptByMessage = new WeakMap<Message, Unread>();

/** `undefined` for a message that no listener is being called with, and that none has kept. */
export function unreadOf(message: Message | undefined): Unread | undefined {
  if (!message) return undefined;
  return offered?.message === message ? offered : keptByMessage.get(message);
}

/** A listener that ends its session or its process has had its message. */
export function readOffered(owner: Owner): void {
  if (offered?.owner === owner) offered.finishOffer();
}

export class Unread {
  /** Set where the host will say when its model has the message. Leaving a queue is then not yet a read. */
  awaitsModel = false;
  #stage: "arrived" | "given" | "kept" | "read" | "gone" = "arrived";

  /** `arrival` is `null` under a broker that takes no acks. */
  constructor(
    readonly owner: Owner,
    readonly arrival: number | null,
    readonly from: SessionInfo,
    readonly message: Message,
    readonly channel: "supervisor" | undefined,
  ) {}

  get isKept(): boolean {
    return this.#stage === "kept";
  }

  get isGiven(): boolean {
    return this.#stage === "given";
  }

  get isUnread(): boolean {
    return this.#stage !== "read" && this.#stage !== "gone";
  }

  /** Calls a listener, unless the message is withdrawn or its session has left. It is then read, unless it was kept. */
  offer(listener: (unread: Unread) => void): void {
    if (this.arrival !== null && !this.owner.connection.give(this.arrival)) return;
    const outer = offered;
    offered = this;
    this.#stage = "given";
    try {
      listener(this);
    } finally {
      offered = outer;
      this.finishOffer();
    }
  }

  finishOffer(): void {
    if (this.#stage === "given" && !this.awaitsModel) this.read();
  }

  /** It waits for a model, and can be withdrawn. */
  keep(): void {
    if (!this.isUnread) return;
    this.#stage = "kept";
    keptByMessage.set(this.message, this);
    if (this.arrival !== null) this.owner.kept.set(this.arrival, this);
    this.#mark(Progress.Kept);
  }

  /**
   * A kept message is about to be passed on. False if it has been withdrawn. One whose session has closed is passed on
   * all the same, as its broker may be one that has not kept it.
   */
  give(): boolean {
    if (this.#stage !== "kept") return this.#stage !== "gone";
    if (this.arrival !== null && this.owner.connection.give(this.arrival) === false) {
      this.drop();
      return false;
    }
    this.#stage = "given";
    return true;
  }

  /** Like `give`, for a message that may be in a queue. */
  takeOut(): boolean {
    if (!this.give()) return false;
    for (const watcher of this.owner.watchers) watcher.takenOut?.(this.message);
    return true;
  }

  /** A message that was given has gone to the model's turn. */
  passOn(): void {
    if (!this.awaitsModel) this.read();
  }

  read(): void {
    if (this.#end("read")) this.#mark(Progress.Read);
  }

  /** It goes back to the mailbox, for the next session. */
  requeue(): void {
    if (this.#end("gone")) this.#mark(Progress.Requeued);
  }

  /** It has been withdrawn. */
  drop(): void {
    if (this.#end("gone")) for (const watcher of this.owner.watchers) watcher.withdrawn(this.message);
  }

  /** False if it had ended already. */
  #end(stage: "read" | "gone"): boolean {
    if (!this.isUnread) return false;
    this.#stage = stage;
    if (this.arrival !== null) this.owner.kept.delete(this.arrival);
    return true;
  }

  #mark(progress: Progress): void {
    if (this.arrival === null) return;
    this.owner.connection.mark(this.arrival, progress);
    flushSoon(this.owner.connection);
  }
}
