import { EventEmitter } from "node:events";
import type {
  AskOptions,
  ConnectOptions,
  IntercomEvents,
  Message,
  MessageSource,
  PresenceUpdates,
  ReplyOptions,
  SendOptions,
  SendResult,
  SessionInfo,
  SupervisorAuthorization,
  SupervisorRegistration,
} from "../index";
import { resolveHomeGroup } from "./address";
import { sendOver } from "./burst";
import { type Deferred, deferred, toError, variables } from "./convert";
import { ensureBroker, launchFor } from "./launch";
import { type ClientEvent, type NativeClient, native, type Variables } from "./native";

type MessageEvent = Extract<ClientEvent, { 0: "message" }>;

/** One connection's life. The ids change only as its events are dispatched, so listeners see them in step. */
interface Session {
  connection: NativeClient;
  id: string | null;
  supervisorId: string | null;
  calls: Map<number, Deferred<unknown>>;
  connected: Deferred<void>;
  /** Held mail that has come while nothing listens. The broker keeps it until it is emitted. */
  mail: MessageEvent[];
  /** Set by `disconnect()`. */
  left?: Deferred<void>;
}

/** The environments of clients that `connect()` made. Others go by `process.env`. */
const environments = new WeakMap<IntercomClient, Variables>();

export async function connect({ name, group, agentDir }: ConnectOptions): Promise<IntercomClient> {
  if (typeof name !== "string") throw toError({ code: "INVALID_ARGUMENT", message: "connect() needs a name" });
  const env = agentDir ? { ...variables(), ATOMIC_CODING_AGENT_DIR: agentDir } : variables();
  const now = Date.now();
  const session = { name, group: group ?? resolveHomeGroup(undefined), cwd: process.cwd(), model: "script" };
  const client = new IntercomClient();
  environments.set(client, env);
  await ensureBroker(env, launchFor(env));
  await client.connect({ ...session, pid: process.pid, startedAt: now, lastActivity: now });
  return client;
}

export class IntercomClient extends EventEmitter<IntercomEvents> {
  #session: Session | null = null;

  constructor() {
    super();
    (this as EventEmitter).on("newListener", (name) => {
      const session = this.#session;
      if (name === "message" && session?.mail.length) queueMicrotask(() => this.#emitMail(session));
    });
  }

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
    const env = environments.get(this) ?? variables();
    const connection = new native.NativeClient(env, launchFor(env), registration, () => this.#dispatchAll(opened));
    const opened: Session = {
      connection,
      id: null,
      supervisorId: null,
      calls: new Map(),
      connected: deferred(),
      mail: [],
    };
    this.#session = opened;
    await opened.connected.promise;
  }

  async disconnect(): Promise<void> {
    const session = this.#session;
    if (!session) return;
    session.left ??= deferred();
    session.connection.disconnect();
    await session.left.promise;
  }

  listSessions(group?: string): Promise<SessionInfo[]> {
    return this.#call((connection) => connection.list(JSON.stringify({ group })));
  }

  send(to: string, options: SendOptions): Promise<SendResult> {
    return this.#call((connection) => sendOver(connection, draft(to, options), false));
  }

  async ask(to: string, { text, attachments, timeoutMs, signal, blocking }: AskOptions): Promise<Message> {
    if (signal?.aborted) throw toError({ code: "ABORTED", message: "The ask was cancelled" });
    // JSON has no Infinity.
    const ask = { timeoutMs: timeoutMs === Infinity ? Number.MAX_SAFE_INTEGER : timeoutMs, blocking };
    let cancel = (): void => {};
    const onAbort = (): void => cancel();
    signal?.addEventListener("abort", onAbort);
    try {
      const reply = await this.#call<Message>((connection) => {
        const call = sendOver(connection, draft(to, { text, attachments, expectsReply: true }, ask), false);
        cancel = () => connection.cancelAsk(call);
        return call;
      });
      if (reply.replyError === undefined) return reply;
      throw Object.assign(toError({ code: reply.replyErrorCode ?? "REPLY_ERROR", message: reply.replyError }), {
        reply,
      });
    } finally {
      signal?.removeEventListener("abort", onAbort);
    }
  }

  async reply(from: Pick<SessionInfo, "id">, message: Pick<Message, "id">, options: ReplyOptions): Promise<SendResult> {
    return this.send(from.id, { ...options, replyTo: message.id });
  }

  sendToSupervisor(to: string, options: SendOptions): Promise<SendResult> {
    return this.#call((connection) => sendOver(connection, draft(to, options), true));
  }

  updatePresence(updates: PresenceUpdates): boolean {
    return this.isConnected() && (this.#session as Session).connection.updatePresence(JSON.stringify({ ...updates }));
  }

  updatePresenceAcked(updates: PresenceUpdates): Promise<string> {
    return this.#call((connection) => connection.updatePresenceAcked(JSON.stringify({ ...updates })));
  }

  authorizeSupervisorChild(childName: string, capability?: string): Promise<SupervisorAuthorization> {
    return this.#call((connection) =>
      connection.authorize(JSON.stringify({ childName, capability: capability || undefined })),
    );
  }

  /** Not `async`: two sends that Rust gives one call number must return the same promise. */
  #call<T>(start: (connection: NativeClient) => number): Promise<T> {
    const session = this.#session;
    try {
      if (session?.left) throw toError({ code: "NOT_CONNECTED", message: "Client disconnecting" });
      if (!session || session.id === null) throw toError({ code: "NOT_CONNECTED", message: "Not connected" });
      const number = start(session.connection);
      const call = session.calls.get(number) ?? deferred();
      session.calls.set(number, call);
      return call.promise as Promise<T>;
    } catch (error) {
      return Promise.reject(error);
    }
  }

  #dispatchAll(session: Session): void {
    for (const event of JSON.parse(session.connection.takeEvents()) as ClientEvent[]) {
      guarded(() => this.#dispatch(session, event));
    }
    session.connection.ackEvents();
  }

  #emitMail(session: Session): void {
    // Mail that is emitted after `disconnect()` could not be acked, and would come twice.
    while (session.mail.length > 0 && this.listenerCount("message") > 0 && session === this.#session && !session.left) {
      const [, from, message, , mail] = session.mail.shift() as MessageEvent;
      session.connection.ackMail(mail as string);
      guarded(() => this.emit("message", from, message, undefined));
    }
  }

  #dispatch(session: Session, event: ClientEvent): void {
    switch (event[0]) {
      case "message":
        if (event[4] !== null) session.mail.push(event);
        this.#emitMail(session);
        if (event[4] === null) this.emit("message", event[1], event[2], event[3] ? "supervisor" : undefined);
        break;
      case "supervisor":
        session.supervisorId = event[1];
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

/** A listener that throws causes an uncaught exception, but that must not cost the events after it. */
function guarded(emit: () => void): void {
  try {
    emit();
  } catch (error) {
    process.nextTick(() => {
      throw error;
    });
  }
}

function draft(to: string, options: SendOptions, ask?: Pick<AskOptions, "timeoutMs" | "blocking">): string {
  const { messageId, replyTo, expectsReply, replyError, text, attachments, confirm } = options;
  const message = { id: messageId ?? undefined, replyTo, expectsReply, replyError, content: { text, attachments } };
  return JSON.stringify({ to, message, confirm, ask });
}
