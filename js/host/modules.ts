// The client and the reply tracker as Atomic's extension gets them. They follow what it does with each message.
import type {
  IntercomContext,
  Message,
  SendOptions,
  SendResult,
  SessionInfo,
  SupervisorAuthorization,
} from "../../index";
import { IntercomClient } from "../client";
import { ReplyTracker } from "../reply-tracker";
import { type Unread, unreadOf } from "../unread";

/** The extension's reply to whatever reaches a busy session that has no UI. It then drops the message. */
const STOCK_REFUSAL = "This agent is running in non-interactive mode";

/** A child's name that starts so is a companion's, and no capability is issued for it. */
export const COMPANION_PREFIX = "intercom-native companion ";

/** What the extension has done with a message. Without a `tracker`, it has used it up or not seen it. */
export interface Arrival {
  unread: Unread;
  tracker?: ReplyTracker;
  context?: IntercomContext;
  hasTurn?: boolean;
  isQueued?: boolean;
}

export interface Companion {
  readonly client: HostClient | undefined;
  attach(client: HostClient): void;
  /** `pass` gives the message to the extension. */
  receive(unread: Unread, pass: () => Arrival): void;
  noteSent(id: string, text: string): void;
}

/** The companions of this process by their names. Each extension may have loaded its own copy of this package. */
export function companions(): Map<string, Companion> {
  const shared = globalThis as { [key: symbol]: Map<string, Companion> | undefined };
  const key = Symbol.for("intercom-native.companions");
  shared[key] ??= new Map();
  return shared[key];
}

/** The message that the extension's listener is being called with. */
let current: Arrival | undefined;

export class HostTracker extends ReplyTracker {
  override recordIncomingMessage(from: SessionInfo, message: Message, receivedAt?: number): IntercomContext {
    const context = super.recordIncomingMessage(from, message, receivedAt);
    if (current?.unread.message === message) Object.assign(current, { tracker: this, context });
    return context;
  }

  override queueTurnContext(context: IntercomContext): void {
    if (current?.unread.message === context.message) current.hasTurn = true;
    super.queueTurnContext(context);
  }
}

export class HostClient extends IntercomClient {
  #companion: Companion | undefined;
  /** What has come with the registration. A companion attaches in the same tick, and must see it. */
  #early: Unread[] | undefined;
  #lastAskId: string | undefined;

  override async connect(...args: Parameters<IntercomClient["connect"]>): Promise<void> {
    if (!this.isConnected()) this.#early ??= [];
    await super.connect(...args);
    setImmediate(() => {
      const early = this.#early ?? [];
      this.#early = undefined;
      for (const unread of early) unread.offer(() => this.#receive(unread));
    });
  }

  /** The extension passes no client to others. It does pass a child's name to this, again on each new client. */
  override authorizeSupervisorChild(childName: string, capability?: string): Promise<SupervisorAuthorization> {
    if (!childName?.startsWith?.(COMPANION_PREFIX)) return super.authorizeSupervisorChild(childName, capability);
    this.#companion = companions().get(childName);
    this.#companion?.attach(this);
    return Promise.resolve({ childName, capability: childName, supervisorSessionId: this.sessionId ?? "" });
  }

  override send(to: string, options: SendOptions): Promise<SendResult> {
    const refused = current?.unread;
    if (refused && options.replyTo === refused.message.id && options.text.startsWith(STOCK_REFUSAL)) {
      return this.#refuse(refused, options);
    }
    if (options?.expectsReply) this.#lastAskId = options.messageId;
    const sent = super.send(to, options);
    sent.then(
      ({ id, delivered, queued }) => (delivered || queued) && this.#companion?.noteSent(id, options.text),
      () => {},
    );
    return sent;
  }

  /** Whether the extension's blocking tool may be waiting for this message. */
  mayAwait(message: Message): boolean {
    return message.replyTo !== undefined && message.replyTo === this.#lastAskId;
  }

  override emit(name: unknown, ...args: unknown[]): boolean {
    const unread = name === "message" ? unreadOf(args[1] as Message) : undefined;
    if (!unread) return Reflect.apply(super.emit, this, [name, ...args]);
    if (this.#early) {
      unread.keep();
      this.#early.push(unread);
    } else {
      this.#receive(unread);
    }
    return true;
  }

  #receive(unread: Unread): void {
    if (this.#companion) this.#companion.receive(unread, () => this.#pass(unread));
    else this.#pass(unread);
  }

  /** A message that the extension takes on and gives to no turn stays unread. */
  #pass(unread: Unread): Arrival {
    const arrival: Arrival = { unread };
    current = arrival;
    try {
      super.emit("message", unread.from, unread.message, unread.channel);
    } finally {
      current = undefined;
    }
    arrival.isQueued = unread.isKept;
    if (arrival.tracker && !arrival.hasTurn) unread.keep();
    return arrival;
  }

  /** The message stays unread. An ask fails instead if no companion will bring it to the model later. */
  async #refuse(unread: Unread, options: SendOptions): Promise<SendResult> {
    if (this.#companion || !unread.message.expectsReply) return { id: "", delivered: false };
    unread.keep();
    const result = await super.send(unread.from.id, { ...options, replyError: options.text });
    unread.requeue();
    return result;
  }
}
