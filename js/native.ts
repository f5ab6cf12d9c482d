// The addon's exports, as src/node defines them.
import type { Message, SessionInfo, SessionTargetResolution } from "../index";
import { loadAddon } from "./binaries";

export type Variables = Record<string, string>;

export interface Address {
  id: string;
  name: string | undefined;
}

export interface ErrorData {
  code: string;
  message: string;
}

export type ClientEvent =
  | ["connected", sessionId: string, supervisorSessionId: string | null]
  | ["resolved", call: number, answer: unknown]
  | ["rejected", call: number, error: ErrorData]
  | ["message", from: SessionInfo, message: Message, fromChild: boolean, arrival: number | null]
  | ["withdrawn", arrival: number]
  | ["claim_lost", id: string, error: ErrorData]
  | ["ask_ended", senderId: string, messageId: string]
  | ["session_joined" | "presence_update", session: SessionInfo]
  | ["session_left" | "supervisor", sessionId: string]
  | ["error" | "closed", error: ErrorData];

export enum Progress {
  Kept,
  Read,
  Requeued,
}

export interface NativeClient {
  list(args: string): number;
  /** In a burst, the frame may wait for `flush`. */
  send(args: string, toSupervisor: boolean, inBurst: boolean): number;
  flush(): void;
  updatePresence(args: string): boolean;
  updatePresenceAcked(args: string): number;
  authorize(args: string): number;
  cancelAsk(call: number): void;
  status(args: string): number;
  cancel(args: string): number;
  read(args: string): number;
  teamCall(args: string, cwd: string, env: Variables): number;
  /** Whether a message may be passed on, or `null` if the session has left. */
  give(arrival: number): boolean | null;
  /** What the broker is told of it waits for `flush`. */
  mark(arrival: number, progress: Progress): void;
  flushAcks(): void;
  disconnect(): void;
  takeEvents(): string;
}

interface Claim {
  slots(): number[];
}

interface Queue {
  enqueue(entry: { from: Address; isAsk: boolean; timestamp: number; runId: string | undefined }): number;
  remove(slot: number): void;
  drain(): number[];
  clear(): void;
  claim(runId: string, targets: readonly string[], terminalAt: number): Claim;
  rollBack(claim: Claim, delivered: number): number;
}

export interface Notice {
  owner: number;
  runId: string;
  terminalId: string;
  terminalAt: number;
  source: string;
  targets: string[];
}

interface Ledger {
  admit(notice: Notice): { ticket: number; targets?: string[] } | null;
  finish(ticket: number, drained: boolean): void;
}

export interface TrackedContext {
  token: number;
  from: Address;
  messageId: string;
  isAsk: boolean;
  receivedAt: number;
}

export interface Tracker {
  record(context: TrackedContext): void;
  queueTurn(context: TrackedContext): void;
  forget(token: number): void;
  beginTurn(now: number): void;
  endTurn(): void;
  reset(): void;
  markReplied(messageId: string): void;
  endAsk(senderId: string, messageId: string): void;
  pending(now: number): number[];
  tokens(): number[];
  resolve(to: string | undefined, now: number): number;
}

export interface Launch {
  executable: string;
  command?: string | undefined;
  args?: readonly string[] | undefined;
  script?: string | undefined;
}

/** Gets an `ErrorData` as JSON, or `null` on success. */
export type Done = (error: string | null) => void;

interface Addon {
  NativeClient: new (env: Variables, launch: Launch, registration: string, onEvents: () => void) => NativeClient;
  Queue: new () => Queue;
  Ledger: new () => Ledger;
  Tracker: new (askTimeoutMs: number | undefined, idPrefixes: boolean) => Tracker;

  DEFAULT_GROUP: "default";
  normalizeGroup(name?: string): string;
  joinableGroup(name?: string): string;
  homeGroup(env: Variables, policy?: string, orchestration?: string, configured?: string): string;
  resolveTarget(
    sessions: Address[],
    target: string,
    idPrefixes: boolean,
  ): { kind: SessionTargetResolution["kind"]; indices: number[] };
  targetFailureReason(target: string, kind: string, matches: Address[]): string;

  notableAge(sentAt: number, now: number): string | null;

  LOG_TAIL_BYTES: number;
  paths(env: Variables, agentDir?: string): Record<"dir" | "pid" | "spawnLock" | "log" | "socket" | "pipe", string>;
  logTail(path: string, maxBytes: number): string;
  describeLog(path: string): string;

  POLL_INITIAL_MS: number;
  POLL_MAX_MS: number;
  childVariables(): Variables;
  ensureBroker(launch: Launch, env: Variables, done: Done): void;
  waitForBroker(timeoutMs: number | undefined, env: Variables, done: Done): void;
}

export const native = loadAddon() as Addon;
