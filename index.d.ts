/// <reference types="node" />
import { EventEmitter } from "node:events";

// Records

/** A connected session. Fields that it registered with and that are not listed here come back too. */
export interface SessionInfo {
  id: string;
  name?: string;
  cwd: string;
  model: string;
  pid: number;
  /** Epoch milliseconds. */
  startedAt: number;
  /** Epoch milliseconds of the last presence update. */
  lastActivity: number;
  status?: string;
  group?: string;
  /** On a pool's reply: the member that wrote it. */
  member?: string;
}

export interface Attachment {
  type: "file" | "snippet" | "context";
  name: string;
  content: string;
  language?: string;
}

/** The subagent run that a message comes from. */
export interface MessageSource {
  subagentRunId: string;
  subagentAgent?: string;
  subagentIndex?: number;
}

/** `urgent` reaches a busy model after its running tool. `fyi` wakes nobody, and comes with the next turn. */
export type Priority = "urgent" | "normal" | "fyi";

export interface Message {
  id: string;
  timestamp: number;
  /** The id of the message that this one answers. */
  replyTo?: string;
  /** Marks an ask. */
  expectsReply?: boolean;
  /** Marks a reply as a failure, and says why. */
  replyError?: string;
  /** Set beside `replyError` when the broker wrote it, such as `RECIPIENT_LEFT` or `MAIL_EXPIRED`. */
  replyErrorCode?: string;
  priority?: Priority;
  /** An earlier session had this message, and may have begun on it. */
  redelivered?: true;
  /** Its sender and its recipient were only waking each other, so it was made `fyi`. */
  braked?: true;
  source?: MessageSource;
  content: { text: string; attachments?: Attachment[] };
}

export type MessageState = "held" | "delivered" | "read" | "answered" | "withdrawn" | "expired" | "failed";

export interface MessageStatus {
  id: string;
  from: { id: string; name?: string; group: string };
  to: { id: string; name?: string; group: string };
  state: MessageState;
  /** When it reached each state, in epoch milliseconds. */
  at: Partial<Record<MessageState, number>>;
  /** Why it will not be read, or why no more is known. */
  reason?: string;
  /** The same as `reason`, as a stable code for programs. */
  code?: string;
  /** Why the recipient cannot read or answer it now: it is blocked, or idle and cannot be woken. */
  note?: string;
  expectsReply?: true;
  priority?: Priority;
  redelivered?: true;
  /** For a pool's job: the id of the member that has it, or had it last. */
  member?: string;
  /** For a send to `*`: the status for each session. The other fields are those of the one that is furthest behind. */
  recipients?: MessageStatus[];
}

export interface CancelResult extends MessageStatus {
  /** Whether the message is sure not to be read. If not, `reason` says why. */
  cancelled: boolean;
}

// Client

export interface DeliveryOptions {
  /** `normal` by default. An ask cannot be `fyi`. */
  priority?: Priority;
  /** The message expires if it is still unread after this long. By default a day, or a week for a named mailbox. */
  expiresInMs?: number;
  /** The id of an earlier message, which is withdrawn if this one is accepted. */
  replaces?: string;
}

export interface SendOptions extends DeliveryOptions {
  text: string;
  attachments?: Attachment[];
  replyTo?: string;
  expectsReply?: boolean;
  replyError?: string;
  /** Makes a retry safe, because a message with the same id is delivered only once. A new UUID by default. */
  messageId?: string;
  /** Waits up to a minute for the recipient's ack, which says that its listener has had the message. */
  confirm?: boolean;
  /** Holds the message for a name that has not been seen yet, which is otherwise refused. */
  hold?: boolean;
}

export interface AskOptions extends DeliveryOptions {
  text: string;
  attachments?: Attachment[];
  /** Ten minutes by default. */
  timeoutMs?: number | undefined;
  /** Withdraws the ask. */
  signal?: AbortSignal | undefined;
  /** Says that this session answers nothing while it waits, so that an ask which would deadlock is refused. */
  blocking?: boolean;
}

export type ReplyOptions = Omit<SendOptions, "replyTo" | "expectsReply">;

/** Every error of this package has a `code`. The codes are listed in docs/api.md. */
export interface IntercomError extends Error {
  code: string;
  /** The reply, if an ask failed because its reply had a `replyError`. */
  reply?: Message;
}

export interface SendResult {
  id: string;
  delivered: boolean;
  /** Why the message was not delivered. */
  reason?: string;
  /** The same as `reason`, as a stable code for programs. The codes are listed in docs/api.md. */
  code?: string;
  /** The recipient is away. The message is held on disk, and will be delivered when the recipient returns. */
  queued?: true;
  /** `confirm` was asked for, but the recipient or the broker is an old one that sends no acks. */
  confirmed?: false;
  /** What became of the message that `replaces` named. */
  replaced?: CancelResult;
  /** For a send to `*`, which is `delivered` if any has got it. */
  recipients?: Recipient[];
}

export interface Recipient {
  id: string;
  name?: string;
  delivered: boolean;
  code?: string;
  reason?: string;
}

/** It has a `reply`, whose `replyError` may say that the session has left, or else a `code` and a `reason`. */
export interface RecipientReply extends Omit<Recipient, "delivered"> {
  reply?: Message;
}

export interface ClaimOptions {
  /** What others are told. */
  reason?: string | undefined;
  /** How long to wait if another session has the files. By default the claim is refused at once, with `CLAIMED`. */
  waitMs?: number | undefined;
  /** Gives up the wait. */
  signal?: AbortSignal | undefined;
  /** Where relative paths start; by default the working directory. */
  cwd?: string | undefined;
}

export interface Claim {
  id: string;
  /** Absolute, and with links followed. */
  paths: string[];
  reason?: string;
  holder: { id: string; name?: string; group: string };
  /** Epoch milliseconds. */
  since: number;
}

export interface WaitOptions {
  /** Waits until it is between turns and has no unread mail, or until a pool has no job. */
  idle?: boolean | undefined;
  /** Ten minutes by default. */
  timeoutMs?: number | undefined;
  signal?: AbortSignal | undefined;
}

export interface PresenceUpdates {
  name?: string;
  status?: string;
  model?: string;
  group?: string;
}

export interface SupervisorRegistration {
  capability: string;
  supervisorSessionId: string;
}

export interface SupervisorAuthorization extends SupervisorRegistration {
  childName: string;
}

export interface IntercomEvents {
  /** Messages wait for a listener. One is read when its listeners return, unless they put it in an `InboundIdleQueue`. */
  message: [from: SessionInfo, message: Message, channel: "supervisor" | undefined];
  session_joined: [session: SessionInfo];
  session_left: [sessionId: string];
  presence_update: [session: SessionInfo];
  /** The session was without a broker for seconds, and another has claimed these files meanwhile. */
  claim_lost: [id: string, error: Error];
  /** A socket or protocol error. With no listener it is not thrown: `disconnected` carries it too. */
  error: [error: Error];
  /** The connection was lost and could not be restored. Not emitted after `disconnect()`. */
  disconnected: [error: Error];
}

/** One session on the broker. Frames leave in call order, and events fire in frame order. */
export class IntercomClient extends EventEmitter<IntercomEvents> {
  constructor();
  get sessionId(): string | null;
  get supervisorSessionId(): string | null;
  isConnected(): boolean;
  /** Registers with a running broker. An open connection keeps the process alive. */
  connect(
    session: Omit<SessionInfo, "id">,
    supervisor?: SupervisorRegistration,
    supervisorOwnerToken?: string,
    messageSource?: MessageSource,
  ): Promise<void>;
  /** Rejects what is pending, unregisters, and resolves once the connection is closed. */
  disconnect(): Promise<void>;
  /** The sessions of `group`, by default this session's own, in order of registration. */
  listSessions(group?: string): Promise<SessionInfo[]>;
  /** Sends to an id, a name, an id prefix, a pool, `human` or `*`. A refusal resolves, with `delivered: false`. */
  send(to: string, options: SendOptions): Promise<SendResult>;
  /** Resolves with the reply. Rejects if the ask is refused, withdrawn, timed out or answered with a `replyError`. */
  ask(to: string, options: AskOptions): Promise<Message>;
  /** Asks every other session of the group. Resolves when each has replied or left, or when the time is up. */
  askAll(options: AskOptions): Promise<RecipientReply[]>;
  /** Answers a message, given the first two arguments of its `message` event. */
  reply(from: Pick<SessionInfo, "id">, message: Pick<Message, "id">, options: ReplyOptions): Promise<SendResult>;
  /** Sends to this session's supervisor, in whichever group it is. */
  sendToSupervisor(to: string, options: SendOptions): Promise<SendResult>;
  /** Where a message of this group is. `id` may be the first 8 or more characters of an id. */
  status(id: string): Promise<MessageStatus>;
  /** Takes a message back. It resolves, with `cancelled: false`, also when that is too late. */
  cancel(id: string): Promise<CancelResult>;
  /** Takes the pool's jobs as `message` events, one at a time, and leaves any other pool. A reply ends a job. */
  joinPool(name: string): Promise<void>;
  leavePool(): Promise<void>;
  /** Claims files, directories or globs, until they are released or the session ends. */
  claim(paths: string | readonly string[], options?: ClaimOptions): Promise<Claim>;
  /** Ends one of this session's claims, or all. Resolves with their ids. */
  release(id?: string): Promise<string[]>;
  /** The claims of all sessions in all groups, the oldest first. */
  claims(): Promise<Claim[]>;
  /** Rejects with `CLAIMED` if another session has claimed one of these files. */
  checkClaims(paths: string | readonly string[], options?: Pick<ClaimOptions, "cwd">): Promise<void>;
  /** Resolves once a session or a pool with this name is there, or is idle. */
  waitFor(name: string, options?: WaitOptions): Promise<SessionInfo>;
  /** Returns whether the update was queued. Throws on a value that the broker would refuse. */
  updatePresence(updates: PresenceUpdates): boolean;
  /** Resolves to the group now in force. */
  updatePresenceAcked(updates: PresenceUpdates): Promise<string>;
  /** Issues a capability for a child, or restores one that this owner token was issued before. */
  authorizeSupervisorChild(childName: string, capability?: string): Promise<SupervisorAuthorization>;
}

export interface ConnectOptions {
  name: string;
  /** By default the group that the environment names. */
  group?: string;
  /** By default the directory that the environment names. */
  agentDir?: string;
}

/** Starts a broker if none runs, and resolves with a client that is registered under `name`. */
export function connect(options: ConnectOptions): Promise<IntercomClient>;

// Starting the broker

export const BROKER_LOG_TAIL_BYTES: number;
export const BROKER_POLL_INITIAL_INTERVAL_MS: number;
export const BROKER_POLL_MAX_INTERVAL_MS: number;

/**
 * Resolves once a broker listens, starting one if none does. No arguments, or `("npx", ["--no-install", "tsx"])`,
 * start this package's executable. Any other pair is run as `command ...args`, followed by `brokerScript` if given,
 * and then from the extension directory that holds `broker/broker.ts`.
 */
export function spawnBrokerIfNeeded(command?: string, args?: readonly string[], brokerScript?: string): Promise<void>;
/** The absolute path of the `intercom` executable. Throws `BAD_INSTALL`, with the fix, if it is missing or cannot run. */
export function brokerBinaryPath(): string;
/** Resolves once a broker listens; rejects after `timeoutMs`, 5000 by default. */
export function waitForBroker(timeoutMs?: number): Promise<void>;
/** The trimmed end of the log, or `""` if it cannot be read. */
export function readBrokerLogTail(logPath?: string, maxBytes?: number): string;
/** The log's path and tail, as start-up errors quote them. */
export function describeBrokerLog(logPath?: string): string;
/** Options with which `child_process.spawn` starts a broker the way `spawnBrokerIfNeeded` does. */
export function getBrokerSpawnOptions(
  cwd?: string,
  stderr?: number | "ignore",
): {
  detached: true;
  stdio: ["ignore", "ignore", number | "ignore"];
  cwd: string;
  env: NodeJS.ProcessEnv;
  windowsHide: true;
};

// Paths. `agentDir` defaults to what the environment says at the time of the call.

export function getIntercomDirPath(agentDir?: string): string;
export function getBrokerPidPath(agentDir?: string): string;
export function getBrokerSpawnLockPath(agentDir?: string): string;
export function getBrokerLogPath(agentDir?: string): string;
export function getBrokerSocketPath(platform?: NodeJS.Platform, agentDir?: string): string;

// Targets

export interface TargetOptions {
  /** Whether the start of an id is a target. True by default. */
  idPrefixes?: boolean;
}

export type SessionTargetResolution =
  | { kind: "resolved"; session: SessionInfo }
  | { kind: "ambiguous_name"; matches: readonly SessionInfo[] }
  | { kind: "ambiguous_prefix"; matches: readonly SessionInfo[] }
  | { kind: "not_found" };

export interface SessionListingClient {
  listSessions(): Promise<SessionInfo[]>;
}

/** Tries the trimmed target as an id, as a name in any case, then as an id prefix. Returns the caller's objects. */
export function resolveSessionTarget(
  sessions: readonly SessionInfo[],
  nameOrId: string,
  options?: TargetOptions,
): SessionTargetResolution;
export function sessionTargetFailureReason(
  target: string,
  resolution: Exclude<SessionTargetResolution, { kind: "resolved" }>,
): string;
/** Resolves to `null` if nothing matches, and rejects if several sessions do. */
export function resolveSessionTargetId(
  client: SessionListingClient,
  nameOrId: string,
  options?: TargetOptions,
): Promise<string | null>;

// Groups

export const DEFAULT_GROUP: "default";

export interface HomeGroupContext {
  subagentPolicy?: { intercomGroup?: string } | undefined;
  orchestrationContext?: { intercomGroup?: string } | undefined;
}

/** Trims the name; a blank or missing one is `DEFAULT_GROUP`. */
export function normalizeGroup(value?: string | null): string;
/** Returns the trimmed name, or throws if a session may not join a group of that name. */
export function validateRuntimeGroup(value: unknown): string;
/** The first group named by the subagent policy, the orchestration context, the environment or the config. */
export function resolveHomeGroup(config: { group?: string } | undefined, ctx?: HomeGroupContext | null): string;

// Messages that wait for an idle agent

export interface InboundMessageEntry {
  from: SessionInfo;
  message: Message;
  bodyText: string;
  channel?: "supervisor";
  replyCommand?: string;
}

export interface InboundIdleClaim {
  entries: InboundMessageEntry[];
  /** Puts `entries` from `index` on back in their old places. Acts once, and not at all after `clear()`. */
  rollbackFrom(index: number): void;
}

/**
 * A first-in first-out queue that compares entries by identity, and returns the objects that went in. A message that a
 * `message` listener enqueues is read when it is taken out. It leaves by itself when it is withdrawn.
 */
export class InboundIdleQueue {
  constructor();
  get size(): number;
  enqueue(entry: InboundMessageEntry): void;
  has(entry: InboundMessageEntry): boolean;
  remove(entry: InboundMessageEntry): boolean;
  drain(): InboundMessageEntry[];
  /** Unread messages go back to the mailbox, for the next session. */
  clear(): void;
  /** Takes out the plain messages that these sessions sent for this run, up to `terminalAt`. */
  claimOrdinarySourceTargets(
    runId: string,
    sourceSessionTargets: readonly string[],
    terminalAt?: number,
  ): InboundIdleClaim;
}

export const SUBAGENT_TERMINAL_ORDERING_BARRIER_EVENT: "subagent:terminal-ordering-barrier";

export interface OrderedTerminalPreludeMessage {
  customType: "intercom_message";
  content: string;
  display: true;
  details: InboundMessageEntry;
}

/** What a producer emits before it announces that a child has finished. */
export interface TerminalOrderingBarrier {
  runId: string;
  terminalId?: string;
  terminalAt: number;
  source: "background-notify" | "detached-notify" | "result-relay";
  sourceSessionTargets: string[];
  terminalOwner?: object;
  dispatch?(prefix: OrderedTerminalPreludeMessage[]): unknown;
  /** Set by the barrier while delivery goes on asynchronously. */
  completion?: Promise<void>;
}

export interface TerminalOrderingBarrierHost {
  events: { on(name: string, handler: (payload: unknown) => void): () => void };
}

export interface TerminalOrderingBarrierOptions {
  queue: InboundIdleQueue;
  /** Formats an entry for the payload's `dispatch`. */
  toMessage?(entry: InboundMessageEntry): OrderedTerminalPreludeMessage;
  /** Hands one entry to the host; may return a promise. */
  deliver(entry: InboundMessageEntry, mode: "prelude"): unknown;
  /** Called after success, if anything was claimed. */
  onDrain?(): void;
  /** Only an exact `false` disables this registration. */
  isCurrent?(): boolean;
}

/** Makes a child's queued messages reach the model before the notice of its end. Returns the unregister function. */
export function registerTerminalOrderingBarrier(
  pi: TerminalOrderingBarrierHost,
  options: TerminalOrderingBarrierOptions,
): () => void;
/** Passes a payload to the newest current registration in this process. */
export function emitGlobalTerminalOrderingBarrier(payload: unknown): void;

// Replies

export interface IntercomContext {
  from: SessionInfo;
  message: Message;
  receivedAt: number;
}

/** Knows which message a reply answers. Contexts are compared by identity. */
export class ReplyTracker {
  /** Asks are forgotten after `askTimeoutMs`, ten minutes by default. */
  constructor(askTimeoutMs?: number, options?: TargetOptions);
  recordIncomingMessage(from: SessionInfo, message: Message, receivedAt?: number): IntercomContext;
  queueTurnContext(context: IntercomContext): void;
  forgetIncomingMessage(context: IntercomContext): void;
  beginTurn(now?: number): void;
  endTurn(): void;
  reset(): void;
  /**
   * Finds the message that a reply answers, or throws. With `to`, it is a message from that sender. Without `to`, it is
   * the message that began this turn, or else the only open ask.
   */
  resolveReplyTarget(options: { to?: string }, now?: number): IntercomContext;
  markReplied(replyTo: string): void;
  /** The open asks, oldest first. */
  listPending(now?: number): IntercomContext[];
}
