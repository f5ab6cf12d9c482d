import { EventEmitter } from "node:events";
import type {
  IntercomEvents,
  MessageSource,
  PresenceUpdates,
  SendOptions,
  SendResult,
  SessionInfo,
  SupervisorAuthorization,
  SupervisorRegistration,
} from "../index";
import { type Deferred, deferred, toError } from "./convert";
import { type Link, type LinkEvent, native } from "./native";
import { getBrokerSocketPath } from "./paths";

/** One link's life. The ids change only as its events are dispatched, so listeners see them in step. */
interface Session {
  link: Link;
  id: string | null;
  supervisorId: string | null;
  calls: Map<number, Deferred<unknown>>;
  connected: Deferred<void>;
  /** Set by `disconnect()`. */
  left?: Deferred<void>;
}

export class IntercomClient extends EventEmitter<IntercomEvents> {
  #session: Session | null = null;

  get sessionId(): string | null {
    return this.#session?.id ?? null;
  }

  get supervisorSessionId(): string | null {
    return this.#session?.supervisorId ?? null;
  }

  isConnected(): boolean {
    return this.sessionId !== null && !this.#session?.left;
  }

  async connect(
    session: Omit<SessionInfo, "id">,
    supervisor?: SupervisorRegistration,
    ownerToken?: string,
    source?: MessageSource,
  ): Promise<void> {
    if (this.#session) throw toError({ code: "ALREADY_CONNECTED", message: "Already connected" });
    const registration = JSON.stringify({
      session,
      supervisor: supervisor || undefined,
      supervisorOwnerToken: ownerToken || undefined,
      source: source ?? undefined,
    });
    const link = new native.Link(getBrokerSocketPath(), registration, () => this.#dispatchAll(opened));
    const opened: Session = { link, id: null, supervisorId: null, calls: new Map(), connected: deferred() };
    this.#session = opened;
    await opened.connected.promise;
  }

  async disconnect(): Promise<void> {
    const session = this.#session;
    if (!session) return;
    session.left ??= deferred();
    session.link.disconnect();
    await session.left.promise;
  }

  listSessions(group?: string): Promise<SessionInfo[]> {
    return this.#call((link) => link.list(JSON.stringify({ group })));
  }

  send(to: string, options: SendOptions): Promise<SendResult> {
    return this.#call((link) => link.send(draft(to, options), false));
  }

  sendToSupervisor(to: string, options: SendOptions): Promise<SendResult> {
    return this.#call((link) => link.send(draft(to, options), true));
  }

  updatePresence(updates: PresenceUpdates): boolean {
    return this.isConnected() && (this.#session as Session).link.updatePresence(JSON.stringify({ ...updates }));
  }

  updatePresenceAcked(updates: PresenceUpdates): Promise<string> {
    return this.#call((link) => link.updatePresenceAcked(JSON.stringify({ ...updates })));
  }

  authorizeSupervisorChild(childName: string, capability?: string): Promise<SupervisorAuthorization> {
    return this.#call((link) => link.authorize(JSON.stringify({ childName, capability: capability || undefined })));
  }

  /** Not `async`: two sends that Rust gives one call number must return the same promise. */
  #call<T>(start: (link: Link) => number): Promise<T> {
    const session = this.#session;
    try {
      if (session?.left) throw toError({ code: "NOT_CONNECTED", message: "Client disconnecting" });
      if (!session || session.id === null) throw toError({ code: "NOT_CONNECTED", message: "Not connected" });
      const number = start(session.link);
      const call = session.calls.get(number) ?? deferred();
      session.calls.set(number, call);
      return call.promise as Promise<T>;
    } catch (error) {
      return Promise.reject(error);
    }
  }

  #dispatchAll(session: Session): void {
    for (const event of JSON.parse(session.link.takeEvents()) as LinkEvent[]) {
      try {
        this.#dispatch(session, event);
      } catch (error) {
        // A listener threw. That is an uncaught exception, but it must not cost the events after it.
        process.nextTick(() => {
          throw error;
        });
      }
    }
  }

  #dispatch(session: Session, event: LinkEvent): void {
    switch (event[0]) {
      case "message":
        this.emit("message", event[1], event[2], event[3] ? "supervisor" : undefined);
        break;
      case "resolved":
        takeCall(session, event[1])?.resolve(event[2]);
        break;
      case "rejected":
        takeCall(session, event[1])?.reject(toError(event[2]));
        break;
      case "session_joined":
      case "presence_update":
        this.emit(event[0], event[1]);
        break;
      case "session_left":
        this.emit(event[0], event[1]);
        break;
      case "connected":
        [, session.id, session.supervisorId] = event;
        session.connected.resolve();
        break;
      case "error":
        if (this.listenerCount("error") > 0) this.emit("error", toError(event[1]));
        break;
      case "closed":
        this.#session = null;
        if (session.id === null) session.connected.reject(toError(event[1]));
        if (session.left) session.left.resolve();
        else if (session.id !== null) this.emit("disconnected", toError(event[1]));
        break;
    }
  }
}

function takeCall({ calls }: Session, number: number): Deferred<unknown> | undefined {
  const call = calls.get(number);
  calls.delete(number);
  return call;
}

function draft(to: string, { messageId, replyTo, expectsReply, replyError, text, attachments }: SendOptions): string {
  const message = { id: messageId ?? undefined, replyTo, expectsReply, replyError, content: { text, attachments } };
  return JSON.stringify({ to, message });
}
