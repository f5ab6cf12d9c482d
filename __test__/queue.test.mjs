import { InboundIdleQueue } from "intercom-native";
import { describe, expect, test } from "vitest";
import { expectSameObjects } from "./support/assertions.mjs";
import { entry, labels, session } from "./support/records.mjs";

const other = session("other-id", "other");
const namesake = session("namesake-id", "child");
const ofRun = (subagentRunId) => ({ source: { subagentRunId } });

function queueOf(...entries) {
  const queue = new InboundIdleQueue();
  for (const each of entries) queue.enqueue(each);
  return queue;
}

describe("identity", () => {
  test("drain returns the objects that went in, oldest first", () => {
    const entries = [entry("a"), entry("b"), entry("a")];
    entries[0].self = entries[0];
    const queue = queueOf(...entries);
    expect(queue.size).toBe(3);
    expectSameObjects(queue.drain(), entries);
    expect([queue.size, queue.has(entries[0]), queue.drain()]).toEqual([0, false, []]);
  });

  test("has and remove tell equal entries apart", () => {
    const [first, second, outsider] = [entry("a"), entry("a"), entry("a")];
    const queue = queueOf(first, second);
    expect([queue.has(second), queue.has(outsider), queue.remove(outsider)]).toEqual([true, false, false]);
    expect([queue.remove(second), queue.remove(second), queue.has(second)]).toEqual([true, false, false]);
    expectSameObjects(queue.drain(), [first]);
  });

  test("an object queued twice is removed one place at a time, the earlier first", () => {
    const [twice, between] = [entry("twice"), entry("between")];
    const queue = queueOf(twice, between, twice);
    expect([queue.remove(twice), queue.has(twice)]).toEqual([true, true]);
    expectSameObjects(queue.drain(), [between, twice]);
  });

  test("clear empties one queue and no other", () => {
    const shared = entry("a");
    const [cleared, kept] = [queueOf(shared), queueOf(shared)];
    cleared.clear();
    expect([cleared.size, cleared.has(shared), kept.size, kept.has(shared)]).toEqual([0, false, 1, true]);
  });
});

describe("a claim", () => {
  test.for([
    ["by id", "child-id", [entry("take"), entry("leave", {}, other), entry("take")]],
    ["by exact name", "child", [entry("take"), entry("leave", {}, session("x", "Child"))]],
    ["no ask", "child", [entry("leave", { expectsReply: true }), entry("take", { expectsReply: false })]],
    ["nothing later than the terminal", "child", [entry("leave", { timestamp: 101 }), entry("take")]],
    [
      "only its run",
      "child-id",
      [entry("leave", ofRun("another")), entry("leave", ofRun("")), entry("take", ofRun("run"))],
    ],
    ["its run only from a target", "child", [entry("leave", ofRun("run"), other)]],
    [
      "by a shared name only with a run id",
      "child",
      [entry("leave"), entry("leave", {}, namesake), entry("take", ofRun("run"))],
    ],
    ["by id although the name is shared", "child-id", [entry("take"), entry("leave", {}, namesake)]],
    [
      "by a name that is shared only with another run",
      "child",
      [entry("take"), entry("leave", ofRun("another"), namesake)],
    ],
    [
      "nothing by a name shared with an asker",
      "child",
      [entry("leave"), entry("leave", { expectsReply: true }, namesake)],
    ],
    [
      "by a name with an unpaired surrogate",
      "\ud83d",
      [entry("take", {}, session("x", "\ud83d")), entry("leave", {}, session("x", "\ud83e"))],
    ],
  ])("takes %s", ([, target, entries]) => {
    const queue = queueOf(...entries);
    const labelled = (label) => entries.filter(({ bodyText }) => bodyText === label);
    expectSameObjects(queue.claimOrdinarySourceTargets("run", ["absent", target], 100).entries, labelled("take"));
    expectSameObjects(queue.drain(), labelled("leave"));
  });

  test("has no time limit by default", () => {
    const queue = queueOf(entry("late", { timestamp: Number.MAX_VALUE }));
    expect(labels(queue.claimOrdinarySourceTargets("run", ["child"]).entries)).toEqual(["late"]);
  });
});

describe("a rollback", () => {
  /** The queue `a x b y`, from which `a` and `b` have been claimed. */
  function claimed() {
    const entries = { a: entry("a"), x: entry("x", {}, other), b: entry("b"), y: entry("y", {}, other) };
    const queue = queueOf(...Object.values(entries));
    return { ...entries, queue, claim: queue.claimOrdinarySourceTargets("run", ["child"]) };
  }
  const contents = (queue) => labels(queue.drain()).join(" ");

  test.for([
    [0, "a x b y later"],
    [1, "x b y later"],
    [2, "x y later"],
    [9, "x y later"],
  ])("from %i leaves %j", ([index, expected]) => {
    const { queue, claim } = claimed();
    queue.enqueue(entry("later"));
    claim.rollbackFrom(index);
    expect(contents(queue)).toBe(expected);
  });

  test.for([
    ["drain", "a b later"],
    ["remove", "a b y later"],
    ["clear", "later"],
  ])("after %s leaves %j", ([method, expected]) => {
    const { queue, claim, x } = claimed();
    queue[method](x);
    queue.enqueue(entry("later"));
    claim.rollbackFrom(0);
    expect(contents(queue)).toBe(expected);
  });

  test("restores the same objects, once", () => {
    const { queue, claim, x, b, y } = claimed();
    expect([queue.size, queue.has(b), queue.remove(b)]).toEqual([2, false, false]);
    claim.rollbackFrom(1);
    claim.rollbackFrom(0);
    expect(queue.has(b)).toBe(true);
    expectSameObjects(queue.drain(), [x, b, y]);
  });

  test.for([
    [[0], "a b"],
    [[1], "x y"],
    [[0, 1], "a x b y"],
    [[1, 0], "a x b y"],
  ])("of claims %j out of two leaves %j", ([order, expected]) => {
    const { queue, claim } = claimed();
    const claims = [claim, queue.claimOrdinarySourceTargets("run", ["other"])];
    for (const index of order) claims[index].rollbackFrom(0);
    expect(contents(queue)).toBe(expected);
  });
});

test("an object that is no whole entry is queued all the same", () => {
  const queue = new InboundIdleQueue();
  const partial = { bodyText: "partial" };
  queue.enqueue(partial);
  expect(queue.claimOrdinarySourceTargets("run", ["child"]).entries).toEqual([]);
  expectSameObjects(queue.drain(), [partial]);
});
