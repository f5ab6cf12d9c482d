import { EventEmitter } from "node:events";
import type {
  AskOptions,
  CancelResult,
  Claim,
  ClaimOptions,
  ConnectOptions,
  IntercomEvents,
  Message,
  MessageSource,
  MessageStatus,
  PresenceUpdates,
  RecipientReply,
  ReplyOptions,
  SendOptions,
  SendResult,
  SessionInfo,
  SupervisorAuthorization,
  SupervisorRegistration,
  WaitOptions,
} from "../index";
import { resolveHomeGroup } from "./address";
import { sendOver } from "./burst";
import { type Deferred, deferred, toError, variables } from "./convert";
import { Inbox } from "./inbox";
import { awaitBroker, ensureBroker, launchFor } from "./launch";
import { type ClientEvent, type NativeClient, native, type Variables } from "./native";
import { claim, type TeamCall, untilAborted, wholeMs } from "./team";

/** One connection's life. The ids change only as its events are dispatched, so listeners see them in step. */
interface Session {
  connection: NativeClient;
  id: string | null;
  supervisorId: string | null;
  calls: Map<number, Deferred<unknown>>;
  connected: Deferred<void>;
  inbox: Inbox;
  /** Set by `disconnect()`. */
  left?: Deferred<void>;
}

/** A connection beside a pi session, which says for that session when its model has a message. */
export interface CompanionClient {
  client: IntercomClient;
  /** The message counts as read, unless its status says that it has ended unread. */
  read(id: string): Promise<MessageStatus>;
}

/** For the clients that the functions below make. Others go by `process.env`. */
const settings = new WeakMap<IntercomClient, { env: Variables; companionOf?: string }>();
let callOn: <T>(client: IntercomClient, start: (connection: NativeClient) => number) => Promise<T>;

export async function connect({ name, group, agentDir }: ConnectOptions): Promise<IntercomClient> {
  if (typeof name !== "string") throw toError({ code: "INVALID_ARGUMENT", message: "connect() needs a name" });
  const env = environmentOf(agentDir);
  const client = new IntercomClient();
  settings.set(client, { env });
  await ensureBroker(env, launchFor(env));
  await client.connect(thisProcess(name, group ?? resolveHomeGroup(undefined)));
  return client;
}

/** It starts no broker: pi's extension starts the one that config.json names. */
export async function connectCompanion(companionOf: string, agentDir: string): Promise<CompanionClient> {
  const env = environmentOf(agentDir);
  const client = new IntercomClient();
  settings.set(client, { env, companionOf });
  await awaitBroker(env);
  await client.connect(thisProcess("companion", native.DEFAULT_GROUP));
  const read = async (id: string): Promise<MessageStatus> => {
    const [status] = await callOn<[MessageStatus]>(client, (connection) => connection.read(JSON.stringify({ id })));
    return status;
  };
  return { client, read };
}

function environmentOf(agentDir: string | undefined): Variables {
  return agentDir ? { ...variables(), ATOMIC_CODING_AGENT_DIR: agentDir } : variables();
}

function thisProcess(name: string, group: string): Omit<SessionInfo, "id"> {
  const now = Date.now();
  return { name, group, cwd: process.cwd(), model: "script", pid: process.pid, startedAt: now, lastActivity: now };
}

export class IntercomClient extends EventEmitter<IntercomEvents> {
  #session: Session | null = null;

  static {
    callOn = (client, start) => client.#call(start);
  }

  constructor() {
    super();
    (this as EventEmitter).on("newListener", (name) => {
      if (name === "message") queueMicrotask(() => this.#session?.inbox.offerWaiting());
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
    const { env, companionOf } = settings.get(this) ?? { env: variables() };
    const registration = JSON.stringify({
      session,
      companionOf,
      supervisor: supervisor || undefined,
      supervisorOwnerToken: ownerToken || undefined,
      source: source ?? undefined,
    });
    const connection = new native.NativeClient(env, launchFor(env), registration, () => this.#dispatchAll(opened));
    const opened: Session = {
      connection,
      id: null,
      supervisorId: null,
      calls: new Map(),
      connected: deferred(),
      inbox: new Inbox(connection, {
        exist: () => this.listenerCount("message") > 0,
        call: ({ from, message, channel }) => guarded(() => this.emit("message", from, message, channel)),
      }),
    };
    this.#session = opened;
    await opened.connected.promise;
  }

  async disconnect(): Promise<void> {
    const session = this.#session;
    if (!session) return;
    if (!session.left) session.inbox.prepareToLeave();
    session.left ??= deferred();
    session.connection.disconnect();
    await session.left.promise;
  }

  listSessions(group?: string): Promise<SessionInfo[]> {
    return this.#call((connection) => connection.list(JSON.stringify({ group })));
  }

  send(to: string, options: SendOptions): Promise<SendResult> {
    return this.#send(to, options, false);
  }

  async ask(to: string, options: AskOptions): Promise<Message> {
    const reply = await this.#ask<Message>(to, options, false);
    if (reply.replyError === undefined) return reply;
    throw Object.assign(toError({ code: reply.replyErrorCode ?? "REPLY_ERROR", message: reply.replyError }), { reply });
  }

  askAll(options: AskOptions): Promise<RecipientReply[]> {
    return this.#ask("*", options, true);
  }

  async reply(from: Pick<SessionInfo, "id">, message: Pick<Message, "id">, options: ReplyOptions): Promise<SendResult> {
    return this.send(from.id, { ...options, replyTo: message.id });
  }

  sendToSupervisor(to: string, options: SendOptions): Promise<SendResult> {
    return this.#send(to, options, true);
  }

  async status(id: string): Promise<MessageStatus> {
    const [status] = await this.#call<[MessageStatus]>((connection) => connection.status(JSON.stringify({ id })));
    return status;
  }

  async cancel(id: string): Promise<CancelResult> {
    const [result] = await this.#call<[CancelResult]>((connection) => connection.cancel(JSON.stringify({ id })));
    return result;
  }

  async joinPool(name: string): Promise<void> {
    await this.#team({ type: "join_pool", name: name ?? "" });
  }

  async leavePool(): Promise<void> {
    await this.#team({ type: "join_pool" });
  }

  async claim(paths: string | readonly string[], options: ClaimOptions = {}): Promise<Claim> {
    return claim(this.#team, paths, options);
  }

  release(id?: string): Promise<string[]> {
    return this.#team({ type: "release", id });
  }

  claims(): Promise<Claim[]> {
    return this.#team({ type: "list_claims" });
  }

  async checkClaims(paths: string | readonly string[], { cwd }: Pick<ClaimOptions, "cwd"> = {}): Promise<void> {
    await this.#team({ type: "check_claims", paths: [paths].flat() }, cwd);
  }

  async waitFor(name: string, { idle, timeoutMs = 600_000, signal }: WaitOptions = {}): Promise<SessionInfo> {
    return untilAborted(this.#team({ type: "await_session", name, idle, waitMs: wholeMs(timeoutMs) }), signal);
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

  readonly #team: TeamCall = (call, cwd = process.cwd()) =>
    this.#call((connection) => connection.teamCall(JSON.stringify(call), cwd, variables()));

  async #ask<T>(to: string, options: AskOptions, each: boolean): Promise<T> {
    const { text, attachments, priority, expiresInMs, replaces, timeoutMs, signal, blocking } = options;
    const question = { text, attachments, priority, expiresInMs, replaces, expectsReply: true };
    if (signal?.aborted) throw toError({ code: "ABORTED", message: "The ask was cancelled" });
    // JSON has no Infinity.
    const ask = { timeoutMs: timeoutMs === Infinity ? Number.MAX_SAFE_INTEGER : timeoutMs, blocking, each };
    let cancel = (): void => {};
    const onAbort = (): void => cancel();
    signal?.addEventListener("abort", onAbort);
    try {
      return await this.#call<T>((connection) => {
        const call = sendOver(connection, draft(to, question, ask), false);
        cancel = () => connection.cancelAsk(call);
        return call;
      });
    } finally {
      signal?.removeEventListener("abort", onAbort);
    }
  }

  #send(to: string, options: SendOptions, toSupervisor: boolean): Promise<SendResult> {
    const inbox = this.#session?.inbox;
    let replyTo: string | undefined;
    let replaces: string | undefined;
    const sent = this.#call<SendResult>((connection) => {
      ({ replyTo, replaces } = options);
      return sendOver(connection, draft(to, options), toSupervisor);
    });
    if (replyTo !== undefined && inbox?.watchers.size) {
      sent.then(
        ({ queued }) => queued && inbox.noteHeldReply(replyTo as string),
        () => {},
      );
    }
    return replaces === undefined ? sent : this.#withReplaced(sent, replaces);
  }

  /** The broker has withdrawn the earlier message with the send. Cancelling it again tells whether that was in time. */
  async #withReplaced(sent: Promise<SendResult>, replaces: string): Promise<SendResult> {
    const result = await sent;
    if (!result.delivered && !result.queued) return result;
    return this.cancel(replaces).then(
      (replaced) => ({ ...result, replaced }),
      () => result,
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
  }

  #dispatch(session: Session, event: ClientEvent): void {
    switch (event[0]) {
      case "message":
        session.inbox.receive(event[4], event[1], event[2], event[3]);
        break;
      case "withdrawn":
        session.inbox.withdraw(event[1]);
        break;
      case "ask_ended":
        session.inbox.endAsk(event[1], event[2]);
        break;
      case "claim_lost":
        this.emit("claim_lost", event[1], toError(event[2]));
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
        session.inbox.close();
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
  const { messageId, replyTo, expectsReply, replyError, priority, expiresInMs, text, attachments } = options;
  const { confirm, hold, replaces } = options;
  const content = { text, attachments };
  const message = { id: messageId ?? undefined, replyTo, expectsReply, replyError, priority, expiresInMs, content };
  return JSON.stringify({ to, message, confirm, hold, replaces, ask });
}
