// The companion in Atomic. It brings the session on the line, and decides when a message goes to the model.
import { randomUUID } from "node:crypto";
import type { MessageStatus } from "../../index";
import type { Unread } from "../unread";
import type { HostApi, HostContext, HostMessage } from "./api";
import { guardEdits } from "./edits";
import { MessagesTool } from "./messages-tool";
import { type Arrival, COMPANION_PREFIX, type Companion, companions, type HostClient } from "./modules";
import { addSendNotes } from "./send-note";
import { teamTool } from "./team-tool";
import { describe, messageIn, withNotes } from "./text";

/** The event on which the extension loads and connects without a call from the model. */
const AUTHORIZATION_EVENT = "subagent:supervisor-authorization";
/** A host that runs one prompt has exited by then. */
const IDLE_DELAY_MS = 500;

export function accompanyAtomic(host: HostApi): void {
  let session: SessionCompanion | undefined;

  host.on("resources_discover", async (_event, context) => {
    // Their parents decide how long they live and what they hear.
    if (session || context.subagentPolicy || context.orchestrationContext) return;
    session = new SessionCompanion(host, context);
    const connected = session.connect();
    // Its one prompt may be over before its mail has come.
    if (!context.hasUI) await connected;
  });
  host.on("agent_start", () => session?.onAgentStart());
  host.on("tool_execution_start", () => session?.onToolStart());
  host.on("tool_execution_end", () => session?.onToolEnd());
  host.on("agent_end", () => session?.onAgentEnd());
  host.on("context", ({ messages }) => session?.onModelCall(messages));
  addSendNotes(host, (id) => session?.status(id));
  guardEdits(host, () => (session ?? parent())?.client);
  host.on("session_shutdown", () => {
    session?.close();
    session = undefined;
  });
}

/** A subagent runs in its parent's process, and edits under its parent's claims. Among several, its parent is not known. */
function parent(): Companion | undefined {
  const [only, ...others] = companions().values();
  return others.length === 0 ? only : undefined;
}

class SessionCompanion implements Companion {
  readonly #name = COMPANION_PREFIX + randomUUID();
  #client: HostClient | undefined;
  readonly #tool = new MessagesTool(() => this.#client as HostClient);
  #connecting: Promise<void> | undefined;
  /** A session without a UI is about to get its prompt, and no message may start a turn before that. */
  #beforePrompt: (() => void)[] | undefined;
  /** The messages that no model call has had yet, in order of arrival. */
  #unread: Arrival[] = [];
  #runningTools = 0;
  #idleTimer: NodeJS.Timeout | undefined;

  constructor(
    private readonly host: HostApi,
    private readonly context: HostContext,
  ) {
    if (!context.hasUI) this.#beforePrompt = [];
    companions().set(this.#name, this);
  }

  get client(): HostClient | undefined {
    return this.#client;
  }

  /** Resolves once the mail that was held has come, or the attempt has failed. */
  connect(): Promise<void> {
    const attempt = async (): Promise<void> => {
      const request: { childName: string; completion?: Promise<unknown> } = { childName: this.#name };
      this.host.events.emit(AUTHORIZATION_EVENT, request);
      await request.completion;
      await this.#client?.listSessions();
      await new Promise(setImmediate);
    };
    this.#connecting ??= attempt().catch(() => {
      this.#connecting = undefined;
    });
    return this.#connecting;
  }

  attach(client: HostClient): void {
    if (!this.#client) {
      this.host.registerTool(this.#tool.definition());
      this.host.registerTool(teamTool(() => this.#client as HostClient));
    }
    this.#client = client;
  }

  receive(unread: Unread, pass: () => Arrival): void {
    if (this.#beforePrompt) {
      unread.keep();
      this.#beforePrompt.push(() => unread.offer(() => this.receive(unread, pass)));
      return;
    }
    const wakesNobody = unread.message.priority === "fyi" && !this.#client?.mayAwait(unread.message);
    const arrival = wakesNobody ? { unread } : pass();
    if (wakesNobody) unread.keep();
    else if (arrival.tracker) this.#tool.noteReceived(arrival);
    else return;
    unread.awaitsModel = true;
    this.#unread = [...this.#unread.filter((earlier) => earlier.unread.isUnread), arrival];
    // The broker lets it go when a turn has started, which is then too late for `onAgentStart`.
    if (unread.message.braked && !this.context.isIdle()) this.#handOver((other) => other === arrival);
  }

  noteSent(id: string, text: string): void {
    this.#tool.noteSent(id, text);
  }

  status(id: string): Promise<MessageStatus> | undefined {
    return this.#client?.status(id);
  }

  onAgentStart(): void {
    clearTimeout(this.#idleTimer);
    this.#runningTools = 0;
    void this.connect();
    const early = this.#beforePrompt ?? [];
    this.#beforePrompt = undefined;
    for (const offer of early) offer();
    this.#handOver(({ isQueued }) => !isQueued);
  }

  onToolStart(): void {
    this.#runningTools++;
  }

  /** The host takes messages in after the last of the tools that run together. Until then they can be withdrawn. */
  onToolEnd(): void {
    this.#runningTools--;
    if (this.#runningTools <= 0) this.#handOver(({ unread }) => unread.message.priority === "urgent");
  }

  /** The extension empties its own queue. What it has dropped instead is handed over here. */
  onAgentEnd(): void {
    const wake = (): void => {
      if (!this.context.isIdle()) return;
      this.#handOver(({ isQueued, unread }) => !isQueued && unread.message.priority !== "fyi");
    };
    clearTimeout(this.#idleTimer);
    this.#idleTimer = setTimeout(wake, IDLE_DELAY_MS).unref();
  }

  /** Returns what the model is to see. */
  onModelCall(entries: HostMessage[]): { messages: HostMessage[] } | undefined {
    if (!this.#client) return undefined;
    const shown = new Set(entries.flatMap((entry) => messageIn(entry)?.id ?? entry.details?.messageIds ?? []));
    for (const { unread } of this.#unread) {
      if (unread.isGiven && shown.has(unread.message.id)) unread.read();
    }
    this.#unread = this.#unread.filter(({ unread }) => unread.isUnread);
    return { messages: entries.map(withNotes) };
  }

  close(): void {
    clearTimeout(this.#idleTimer);
    companions().delete(this.#name);
  }

  /** They go as one entry, since the host may take in only one for each model call. */
  #handOver(isDue: (arrival: Arrival) => boolean): void {
    const due = this.#unread.filter((arrival) => arrival.unread.isKept && isDue(arrival) && arrival.unread.takeOut());
    if (due.length === 0) return;
    setReplyTarget(due);
    const entry = {
      customType: "intercom",
      content: due.map(({ unread }) => describe(unread.from, unread.message)).join("\n\n---\n\n"),
      display: true,
      details: { messageIds: due.map(({ unread }) => unread.message.id) },
    } as const;
    const send = async (): Promise<unknown> => this.host.sendMessage(entry, { deliverAs: "steer", triggerTurn: true });
    send().catch(() => {
      for (const { unread } of due) unread.keep();
    });
  }
}

/** A reply that names nobody goes to the coming turn's message. That must not take the place of an earlier ask. */
function setReplyTarget(due: Arrival[]): void {
  const [only, ...others] = due.filter(({ tracker }) => tracker);
  if (!only?.tracker || !only.context || others.length > 0) return;
  const { tracker, context } = only;
  if (context.message.expectsReply || tracker.listPending().length === 0) tracker.queueTurnContext(context);
}
