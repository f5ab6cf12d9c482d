// The ledger in Rust decides what a notice calls for. The calls into the host are made here.
import type {
  InboundIdleClaim,
  TerminalOrderingBarrierOptions as Options,
  TerminalOrderingBarrier as Payload,
  TerminalOrderingBarrierHost,
} from "../index";
import { enlist } from "./barrier-registry";
import { deferred, numbering, stringOrNothing } from "./convert";
import { type Notice, native } from "./native";
import { settleLater } from "./queue";

export { emitGlobalTerminalOrderingBarrier } from "./barrier-registry";

export const SUBAGENT_TERMINAL_ORDERING_BARRIER_EVENT = "subagent:terminal-ordering-barrier";

const ownerNumber = numbering();

export function registerTerminalOrderingBarrier(pi: TerminalOrderingBarrierHost, options: Options): () => void {
  const isCurrent = (): boolean => options.isCurrent?.() !== false;
  const handlePayload = payloadHandler(options);
  const handle = (payload: unknown): void => {
    if (isCurrent() && isObject(payload) && !Array.isArray(payload)) handlePayload(payload as Payload);
  };
  const subscription = unlessStale(() => ({ end: pi.events.on(SUBAGENT_TERMINAL_ORDERING_BARRIER_EVENT, handle) }));
  if (!subscription) return () => {};

  const delist = enlist({ handle, isCurrent });
  let isRegistered = true;
  return () => {
    if (!isRegistered) return;
    isRegistered = false;
    delist();
    unlessStale(subscription.end);
  };
}

function payloadHandler(options: Options): (payload: Payload) => void {
  const ledger = new native.Ledger();
  const inFlight = new Map<number, Promise<void>>();

  return (payload) => {
    if (payload.completion) return;
    const notice = noticeOf(payload);
    const { ticket, targets } = ledger.admit(notice) ?? {};
    if (ticket === undefined) return;
    if (!targets) {
      payload.completion = inFlight.get(ticket);
      return;
    }

    const claim = options.queue.claimOrdinarySourceTargets(notice.runId, targets, notice.terminalAt);
    const settle = settleLater(claim);
    const { promise, resolve, reject } = deferred<void>();
    promise.catch(() => {}); // A producer need not look at `completion`.
    inFlight.set(ticket, promise);

    const dispatches = typeof payload.dispatch === "function" && Boolean(options.toMessage);
    const progress = { delivered: 0 };
    const close = (drained: boolean): void => {
      settle();
      ledger.finish(ticket, drained);
      inFlight.delete(ticket);
    };
    const succeed = (): void => {
      close(dispatches || claim.entries.length > 0);
      resolve();
      if (claim.entries.length > 0) options.onDrain?.();
    };
    const fail = (error: unknown): void => {
      claim.rollbackFrom(dispatches ? dispatchedBefore(error) : progress.delivered);
      close(false);
      reject(error);
    };

    let rest: PromiseLike<unknown> | undefined;
    try {
      rest = dispatches ? dispatchAll(payload, claim, options) : deliverEach(claim, options, progress);
    } catch (error) {
      // An owner emits globally next, and must find the failure rather than dispatch again.
      if (notice.owner) payload.completion = promise;
      fail(error);
      throw error;
    }
    if (!rest) return void succeed();

    payload.completion = promise;
    const failLater = (error: unknown): void => {
      fail(error);
      if (payload.completion === promise) delete payload.completion;
    };
    // The messages have gone by the time `onDrain` runs, and nobody is left to hear of its failure.
    Promise.resolve(rest)
      .then(succeed, failLater)
      .catch(() => {});
  };
}

function dispatchAll(payload: Payload, claim: InboundIdleClaim, options: Options): PromiseLike<unknown> | undefined {
  const { toMessage } = options as Required<Options>;
  const result = payload.dispatch?.(claim.entries.map((entry) => toMessage(entry)));
  return isThenable(result) ? result : undefined;
}

/** Synchronous for as long as `deliver` is; from its first promise on, returns one for the rest. */
function deliverEach(
  claim: InboundIdleClaim,
  options: Options,
  progress: { delivered: number },
): PromiseLike<unknown> | undefined {
  const finishAfter = async (first: PromiseLike<unknown>): Promise<void> => {
    await first;
    for (const entry of claim.entries.slice(++progress.delivered)) {
      await options.deliver(entry, "prelude");
      progress.delivered++;
    }
  };
  for (const entry of claim.entries) {
    const result = options.deliver(entry, "prelude");
    if (isThenable(result)) return finishAfter(result);
    progress.delivered++;
  }
  return undefined;
}

/** A field of the wrong type becomes a value that the ledger ignores. */
function noticeOf(payload: Partial<Record<keyof Payload, unknown>>): Notice {
  const { terminalOwner, terminalAt, sourceSessionTargets } = payload;
  const text = (value: unknown): string => stringOrNothing(value) ?? "";
  return {
    owner: isObject(terminalOwner) ? ownerNumber(terminalOwner) : 0,
    runId: text(payload.runId),
    terminalId: text(payload.terminalId),
    terminalAt: typeof terminalAt === "number" ? terminalAt : Number.NaN,
    source: text(payload.source),
    targets: Array.isArray(sourceSessionTargets) ? Array.from(sourceSessionTargets, text) : [],
  };
}

/** How many messages a failed `dispatch` says that it had handed over. */
function dispatchedBefore(error: unknown): number {
  const count = (error as { terminalPreludeDelivered?: unknown } | null | undefined)?.terminalPreludeDelivered;
  return Number.isInteger(count) ? (count as number) : 0;
}

/** The host's event bus throws once its session has been replaced, which is no failure here. */
function unlessStale<T>(useBus: () => T): T | undefined {
  try {
    return useBus();
  } catch (error) {
    if (error instanceof Error && error.message.includes("extension ctx is stale")) return undefined;
    throw error;
  }
}

function isObject(value: unknown): value is object {
  return typeof value === "object" && value !== null;
}

function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as { then?: unknown } | null | undefined)?.then === "function";
}
