import type { IntercomContext, Message, SessionInfo, TargetOptions } from "../index";
import { addressOf, numbering } from "./convert";
import { native, type TrackedContext, type Tracker } from "./native";
import { unreadOf, type Watcher } from "./unread";

/** Rust has the rules; this class maps its tokens to the caller's objects and back. */
export class ReplyTracker {
  readonly #tracker: Tracker;
  readonly #tokenOf = numbering();
  readonly #contexts = new Map<number, IntercomContext>();
  readonly #watcher: Watcher = {
    withdrawn: (message) => {
      for (const context of this.#contexts.values()) {
        if (context.message === message) this.forgetIncomingMessage(context);
      }
    },
    askEnded: (senderId, messageId) => this.#tracker.endAsk(senderId, messageId),
    replyHeld: (messageId) => this.markReplied(messageId),
  };

  constructor(askTimeoutMs?: number, options?: TargetOptions) {
    this.#tracker = new native.Tracker(askTimeoutMs, options?.idPrefixes !== false);
  }

  recordIncomingMessage(from: SessionInfo, message: Message, receivedAt = Date.now()): IntercomContext {
    const context = { from, message, receivedAt };
    if (message.expectsReply) this.#tracker.record(this.#track(context));
    return context;
  }

  queueTurnContext(context: IntercomContext): void {
    this.#tracker.queueTurn(this.#track(context));
  }

  forgetIncomingMessage(context: IntercomContext): void {
    this.#tracker.forget(this.#tokenOf(context));
    this.#sweep();
  }

  beginTurn(now = Date.now()): void {
    this.#tracker.beginTurn(now);
    this.#sweep();
  }

  endTurn(): void {
    this.#tracker.endTurn();
    this.#sweep();
  }

  reset(): void {
    this.#tracker.reset();
    this.#sweep();
  }

  resolveReplyTarget(options: { to?: string }, now = Date.now()): IntercomContext {
    return this.#context(this.#tracker.resolve(options.to, now));
  }

  markReplied(replyTo: string): void {
    this.#tracker.markReplied(replyTo);
    this.#sweep();
  }

  listPending(now = Date.now()): IntercomContext[] {
    const tokens = this.#tracker.pending(now);
    this.#sweep();
    return tokens.map((token) => this.#context(token));
  }

  #track(context: IntercomContext): TrackedContext {
    const { from, message, receivedAt } = context;
    unreadOf(message)?.owner.watchers.add(this.#watcher);
    const token = this.#tokenOf(context);
    this.#contexts.set(token, context);
    return { token, from: addressOf(from), messageId: message.id, isAsk: Boolean(message.expectsReply), receivedAt };
  }

  #context(token: number): IntercomContext {
    return this.#contexts.get(token) as IntercomContext;
  }

  /** Lets go of the contexts that Rust has dropped. */
  #sweep(): void {
    const kept = new Set(this.#tracker.tokens());
    for (const token of this.#contexts.keys()) if (!kept.has(token)) this.#contexts.delete(token);
  }
}
