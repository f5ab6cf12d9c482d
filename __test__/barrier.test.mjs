import { EventEmitter } from "node:events";
import {
  SUBAGENT_TERMINAL_ORDERING_BARRIER_EVENT as EVENT,
  emitGlobalTerminalOrderingBarrier as emitGlobal,
  InboundIdleQueue,
  registerTerminalOrderingBarrier,
} from "intercom-native";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { expectSameObjects, rejection, thrown } from "./support/assertions.mjs";
import { entry, labels, session } from "./support/records.mjs";

const HANDLER = "__atomicTerminalOrderingBarrierHandler";
const REGISTRY = "__atomicTerminalOrderingBarrierRegistry";

const toMessage = (details) => ({ customType: "intercom_message", content: details.bodyText, display: true, details });
const nextTurn = () => new Promise(setImmediate);
const failWith = (error) => () => {
  throw error;
};

/** A registered barrier whose queue holds the child's messages `a`, `b` and `c`. */
function barrier(overrides) {
  const bus = new EventEmitter();
  const on = (name, handler) => {
    bus.on(name, handler);
    return () => bus.off(name, handler);
  };
  const queue = new InboundIdleQueue();
  const entries = ["a", "b", "c"].map((label) => entry(label));
  for (const each of entries) queue.enqueue(each);
  const options = { queue, toMessage, deliver: vi.fn(), onDrain: vi.fn(), ...overrides };
  const unregister = registerTerminalOrderingBarrier({ events: { on } }, options);
  onTestFinished(unregister);
  return {
    ...options,
    bus,
    entries,
    unregister,
    delivered: () => labels(options.deliver.mock.calls.map(([each]) => each)),
    emit(payload) {
      bus.emit(EVENT, payload);
      return payload;
    },
  };
}

/** The payload that announces the child's end. Its owner is hidden from enumeration, as producers have it. */
function terminal({ owner, ...fields } = {}) {
  const payload = { runId: "run", terminalAt: 100, source: "result-relay", sourceSessionTargets: ["child"], ...fields };
  return Object.defineProperty(payload, "terminalOwner", { value: owner });
}

/** A callback that returns a promise, which the test settles through `resolve` or `reject`. */
function deferred() {
  const callback = vi.fn(() => new Promise((resolve, reject) => Object.assign(callback, { resolve, reject })));
  return callback;
}

describe("payloads", () => {
  test("the event has the name that producers use", () => {
    expect(EVENT).toBe("subagent:terminal-ordering-barrier");
  });

  test.for([
    { source: "result-relay" },
    { source: "background-notify" },
    { source: "detached-notify" },
    { sourceSessionTargets: [7, "", " child-id "] },
  ])("%j delivers inside the emit", (fields) => {
    const { emit, entries, deliver, onDrain, queue } = barrier();
    expect(emit(terminal(fields))).not.toHaveProperty("completion");
    expect(deliver.mock.calls).toEqual(entries.map((each) => [each, "prelude"]));
    expect(deliver.mock.calls[0][0]).toBe(entries[0]);
    expect([queue.size, onDrain.mock.calls.length]).toEqual([0, 1]);
  });

  test.for([
    ["null", null],
    ["a string", "run"],
    ["an array", Object.assign([], terminal())],
    ["an empty run id", terminal({ runId: "" })],
    ["an infinite time", terminal({ terminalAt: Number.POSITIVE_INFINITY })],
    ["a time in text", terminal({ terminalAt: "100" })],
    ["an unknown source", terminal({ source: "elsewhere" })],
    ["targets that are no list", terminal({ sourceSessionTargets: "child" })],
    ["only blank targets", terminal({ sourceSessionTargets: [" "], dispatch: failWith(new Error("dispatched")) })],
    ["a payload with a completion", terminal({ completion: Promise.resolve() })],
  ])("%s is ignored", ([, payload]) => {
    const { emit, queue } = barrier();
    emitGlobal(emit(payload));
    expect(queue.size).toBe(3);
  });

  test("later messages and those of other runs or senders stay queued", () => {
    const { emit, queue } = barrier();
    queue.enqueue(entry("later", { timestamp: 101 }));
    queue.enqueue(entry("run", { source: { subagentRunId: "another" } }));
    queue.enqueue(entry("sender", {}, session("other-id", "other")));
    emit(terminal());
    expect(labels(queue.drain())).toEqual(["later", "run", "sender"]);
  });
});

describe("dispatch", () => {
  test("gets all entries in one call, on the bus and the global path together", () => {
    const { emit, entries, deliver, onDrain } = barrier();
    const payload = terminal({ dispatch: vi.fn() });
    emitGlobal(emit(payload));
    expect(payload.dispatch.mock.calls).toEqual([[entries.map(toMessage)]]);
    expectSameObjects(
      payload.dispatch.mock.calls[0][0].map(({ details }) => details),
      entries,
    );
    expect(payload).not.toHaveProperty("completion");
    expect(deliver).not.toHaveBeenCalled();
    expect(onDrain).toHaveBeenCalledOnce();
  });

  test("is called with no entries too, which drains the target", () => {
    const { emit, queue, onDrain } = barrier();
    const dispatch = vi.fn();
    queue.clear();
    emit(terminal({ dispatch }));
    queue.enqueue(entry("straggler"));
    emit(terminal({ dispatch }));
    expect(dispatch.mock.calls).toEqual([[[]]]);
    expect(onDrain).not.toHaveBeenCalled();
  });

  test("gives way to deliver when there is no toMessage", () => {
    const { emit, delivered } = barrier({ toMessage: undefined });
    expect(emit(terminal({ dispatch: vi.fn() })).dispatch).not.toHaveBeenCalled();
    expect(delivered()).toEqual(["a", "b", "c"]);
  });

  test("shares its completion with a duplicate while in flight", async () => {
    const { emit, onDrain } = barrier();
    const dispatch = deferred();
    const [first, duplicate] = [emit(terminal({ dispatch })), emit(terminal({ dispatch }))];
    expect(first.completion).toBeInstanceOf(Promise);
    expect(duplicate.completion).toBe(first.completion);
    expect(onDrain).not.toHaveBeenCalled();
    dispatch.resolve();
    await first.completion;
    expect(dispatch).toHaveBeenCalledOnce();
    expect(onDrain).toHaveBeenCalledOnce();
  });

  test("may emit the same terminal again without running twice", async () => {
    const { emit } = barrier();
    const dispatch = vi.fn(() => void emit(inner));
    const inner = terminal({ dispatch });
    emit(terminal({ dispatch }));
    await expect(inner.completion).resolves.toBeUndefined();
    expect(dispatch).toHaveBeenCalledOnce();
  });
});

describe("deliver", () => {
  test("is synchronous until it returns a thenable, and then awaited entry by entry", async () => {
    const { emit, deliver, delivered, onDrain } = barrier();
    const [second, third] = [deferred(), deferred()];
    // biome-ignore lint/suspicious/noThenProperty: a thenable that is not a promise is the case under test
    const thenable = { then: (done) => second().then(done) };
    deliver.mockReturnValueOnce(undefined).mockReturnValueOnce(thenable).mockImplementationOnce(third);

    const { completion } = emit(terminal());
    expect(delivered()).toEqual(["a", "b"]);
    await nextTurn();
    expect(delivered()).toEqual(["a", "b"]);
    second.resolve();
    await nextTurn();
    expect(delivered()).toEqual(["a", "b", "c"]);
    expect(onDrain).not.toHaveBeenCalled();
    third.resolve();
    await completion;
    expect(onDrain).toHaveBeenCalledOnce();
  });

  test("does not drain a target that had nothing queued", () => {
    const { emit, queue, delivered, onDrain } = barrier();
    queue.clear();
    emit(terminal());
    expect(onDrain).not.toHaveBeenCalled();
    queue.enqueue(entry("straggler"));
    emit(terminal());
    expect(delivered()).toEqual(["straggler"]);
  });
});

describe("telling terminals apart", () => {
  const owner = {};

  test.for([
    ["the same fields", {}, {}, false],
    ["the same owner", { owner }, { owner }, false],
    ["the same id from another source", { terminalId: "t" }, { terminalId: "t", source: "detached-notify" }, false],
    ["the default id spelled out", {}, { terminalId: "result-relay:100" }, false],
    ["an equal but distinct owner", { owner }, { owner: {} }, true],
    ["another id", { terminalId: "t" }, { terminalId: "u" }, true],
    ["another run", {}, { runId: "another" }, true],
    ["another time and no id", {}, { terminalAt: 101 }, true],
    ["a target not yet drained", {}, { sourceSessionTargets: ["child", "child-id"] }, true],
  ])("%s", ([, first, second, claimsAgain]) => {
    const { emit, queue } = barrier();
    emit(terminal(first));
    queue.enqueue(entry("straggler"));
    emit(terminal(second));
    expect(queue.size).toBe(claimsAgain ? 0 : 1);
  });

  test("the last 1,000 are remembered", () => {
    const { emit } = barrier();
    const dispatches = (id) => emit(terminal({ terminalId: `t${id}`, dispatch: vi.fn() })).dispatch.mock.calls.length;
    for (let id = 0; id <= 1000; id++) dispatches(id);
    expect([dispatches(1), dispatches(0)]).toEqual([0, 1]);
  });
});

describe("failure", () => {
  const failing = (terminalPreludeDelivered) => Object.assign(new Error("host refused"), { terminalPreludeDelivered });

  /** Each way to fail: what the payload needs, given a callback that fails, and what must be back in the queue. */
  const FAILURES = [
    [
      "deliver on the second entry",
      failing(),
      ["b", "c"],
      (fail, deliver) => void deliver.mockReturnValueOnce().mockImplementationOnce(fail),
    ],
    ...[
      [undefined, ["a", "b", "c"]],
      [2, ["c"]],
      [-1, ["a", "b", "c"]],
      [1.5, ["a", "b", "c"]],
    ].map(([count, left]) => [
      `dispatch, having delivered ${count}`,
      failing(count),
      left,
      (fail) => ({ dispatch: vi.fn().mockImplementationOnce(fail) }),
    ]),
  ];

  describe.for(FAILURES)("of %s", ([, error, left, arrange]) => {
    test("is rethrown and rolled back", () => {
      const { emit, queue, deliver, onDrain } = barrier();
      const payload = terminal(arrange(failWith(error), deliver));
      expect(thrown(() => emit(payload))).toBe(error);
      expect(payload).not.toHaveProperty("completion");
      expect(onDrain).not.toHaveBeenCalled();
      expect(labels(queue.drain())).toEqual(left);
    });

    test("with an owner also stops the global path", async () => {
      const { emit, queue, deliver } = barrier();
      const payload = terminal({ owner: {}, ...arrange(failWith(error), deliver) });
      expect(thrown(() => emit(payload))).toBe(error);
      emitGlobal(payload);
      // A turn without a handler would surface an unhandled rejection, which fails the run.
      await nextTurn();
      expect(await rejection(payload.completion)).toBe(error);
      expect(labels(queue.drain())).toEqual(left);
    });

    test("when asynchronous rejects the completion and allows a retry", async () => {
      const { emit, queue, deliver, onDrain } = barrier();
      const payload = emit(terminal(arrange(() => Promise.reject(error), deliver)));
      const { completion } = payload;
      await nextTurn();
      expect(await rejection(completion)).toBe(error);
      expect(payload).not.toHaveProperty("completion");
      expect(queue.size).toBe(left.length);
      emit(payload);
      expect(queue.size).toBe(0);
      expect(onDrain).toHaveBeenCalledOnce();
    });
  });

  test("of deliver after an awaited entry rolls back from the one that failed", async () => {
    const { emit, queue, deliver } = barrier();
    const error = failing();
    deliver.mockResolvedValueOnce().mockResolvedValueOnce().mockImplementationOnce(failWith(error));
    expect(await rejection(emit(terminal()).completion)).toBe(error);
    expect(labels(queue.drain())).toEqual(["c"]);
  });

  test("of toMessage loses nothing", () => {
    const error = failing();
    const { emit, queue, entries } = barrier({ toMessage: failWith(error) });
    expect(thrown(() => emit(terminal({ dispatch() {} })))).toBe(error);
    expectSameObjects(queue.drain(), entries);
  });
});

describe("registrations", () => {
  const stale = new Error("This extension ctx is stale after a reload");
  const register = (on) =>
    registerTerminalOrderingBarrier({ events: { on } }, { queue: new InboundIdleQueue(), deliver() {} });

  test("only an exact false disables one", () => {
    const sizes = [false, undefined, 0].map((value) => {
      const { emit, queue } = barrier({ isCurrent: () => value });
      emit(terminal());
      return queue.size;
    });
    expect(sizes).toEqual([3, 0, 0]);
  });

  test("the newest current one alone handles a global emit", () => {
    const all = [barrier(), barrier(), barrier({ isCurrent: () => false })];
    globalThis[HANDLER](terminal());
    expect(all.map(({ queue }) => queue.size)).toEqual([3, 0, 3]);
  });

  test("unregistering, even twice, removes just that one", () => {
    const [older, newer] = [barrier(), barrier()];
    newer.unregister();
    newer.unregister();
    expect(newer.bus.listenerCount(EVENT)).toBe(0);
    emitGlobal(terminal());
    expect([older.queue.size, newer.queue.size]).toEqual([0, 3]);
  });

  test("the registry is shared with other loaded copies", () => {
    const { queue } = barrier();
    const registry = globalThis[REGISTRY];
    const foreign = { handle: vi.fn(), isCurrent: () => true };
    registry.push(foreign);
    emitGlobal(terminal());
    registry.pop();
    expect([foreign.handle.mock.calls.length, queue.size]).toEqual([1, 3]);
    expect(registry[0].isCurrent()).toBe(true);
    registry[0].handle(terminal());
    expect(queue.size).toBe(0);
  });

  test.for([undefined, () => {}])("the last to leave restores the earlier handler: %s", (earlier) => {
    vi.stubGlobal(HANDLER, earlier);
    onTestFinished(vi.unstubAllGlobals);
    const [first, second] = [barrier(), barrier()];
    expect(globalThis[REGISTRY].previousHandler).toBe(earlier);
    first.unregister();
    expect(globalThis[HANDLER]).toBe(emitGlobal);
    second.unregister();
    expect(globalThis[HANDLER]).toBe(earlier);
    expect(REGISTRY in globalThis).toBe(false);
  });

  test.for([
    ["subscribing", failWith(stale)],
    ["unsubscribing", () => failWith(stale)],
  ])("a stale context while %s is harmless", ([, on]) => {
    register(on)();
    expect([globalThis[HANDLER], globalThis[REGISTRY]]).toEqual([undefined, undefined]);
  });

  test("any other error from subscribing is thrown", () => {
    const error = new Error("no bus");
    expect(thrown(() => register(failWith(error)))).toBe(error);
  });
});
