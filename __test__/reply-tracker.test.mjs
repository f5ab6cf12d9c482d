import { ReplyTracker } from "intercom-native";
import { describe, expect, test } from "vitest";
import { expectSameObjects, thrown } from "./support/assertions.mjs";
import { message, session } from "./support/records.mjs";

const NOTHING = "No active intercom context to reply to";
const SENDERS = {
  ann: session("aa11", "Ann"),
  bea: session("aa22", "Bea"),
  twin: session("bb11", "ann"),
};

/**
 * A tracker that has received one message for each label, such as `ann:ask` or `bea:note`, at time 0.
 * The message whose label ends in `*` has started the current turn.
 */
function tracking(labels, tracker = new ReplyTracker()) {
  const contexts = labels.map((label) => {
    const ask = message(label, { expectsReply: label.includes(":ask") });
    return tracker.recordIncomingMessage(SENDERS[label.split(":")[0]], ask, 0);
  });
  for (const context of contexts.filter(({ message }) => message.id.endsWith("*"))) tracker.queueTurnContext(context);
  tracker.beginTurn(0);
  return { tracker, contexts };
}

const target = (tracker, to) => tracker.resolveReplyTarget({ to }, 0);
const refusal = (tracker, to) => thrown(() => target(tracker, to)).message;

describe("the target of a reply", () => {
  test.for([
    [["ann:ask"], undefined, "ann:ask"],
    [["ann:ask"], "", "ann:ask"],
    [["ann:ask", "bea:note*"], undefined, "bea:note*"],
    [["ann:ask", "bea:ask*"], undefined, "bea:ask*"],
    [["ann:ask", "bea:ask"], " BEA ", "bea:ask"],
    [["ann:ask", "bea:ask"], "aa1", "ann:ask"],
    [["ann:ask", "twin:ask"], "bb11", "twin:ask"],
    [["ann:ask*", "bea:ask"], "bea", "bea:ask"],
    [["ann:ask", "ann:ask*"], "ann", "ann:ask*"],
    [["ann:ask", "ann:note*"], "ann", "ann:ask"],
    [["bea:ask", "ann:note*"], "ann", "ann:note*"],
  ])("among %j, to %j, is %s", ([labels, to, expected]) => {
    const { tracker, contexts } = tracking(labels);
    expect(target(tracker, to)).toBe(contexts[labels.indexOf(expected)]);
  });

  test.for([
    [["ann:note"], undefined, NOTHING],
    [["ann:ask", "bea:ask"], undefined, "Multiple pending asks — specify `to`"],
    [["ann:ask*"], "bea", 'No pending ask from "bea"'],
    [["ann:ask", "bea:note"], "bea", 'No pending ask from "bea"'],
    [["ann:ask1", "ann:ask2", "bea:ask*"], "ann", 'Multiple pending asks from "ann"'],
    [["ann:ask", "twin:note*"], "ann", 'Multiple sessions named "ann" are connected. Use the session ID instead.'],
    [
      ["ann:ask", "bea:ask"],
      "aa",
      'Ambiguous session ID prefix "aa" matches: Ann (aa11), Bea (aa22). Use a longer ID or an exact session name.',
    ],
  ])("among %j, to %j, does not exist", ([labels, to, reason]) => {
    expect(refusal(tracking(labels).tracker, to)).toBe(reason);
  });

  test("is not found by prefix when prefixes are off", () => {
    const { tracker } = tracking(["ann:ask"], new ReplyTracker(undefined, { idPrefixes: false }));
    expect(refusal(tracker, "aa1")).toBe('No pending ask from "aa1"');
  });
});

describe("turns", () => {
  test("each takes the next queued message", () => {
    const { tracker, contexts } = tracking(["ann:note*", "bea:note*"]);
    expect(target(tracker)).toBe(contexts[0]);
    tracker.endTurn();
    expect(refusal(tracker)).toBe(NOTHING);
    tracker.beginTurn(0);
    expect(target(tracker)).toBe(contexts[1]);
    tracker.beginTurn(0);
    expect(refusal(tracker)).toBe(NOTHING);
  });

  test("a reply closes the ask and its turn", () => {
    const { tracker, contexts } = tracking(["ann:ask*", "bea:ask"]);
    tracker.markReplied("ann:ask*");
    expect(target(tracker)).toBe(contexts[1]);
    expectSameObjects(tracker.listPending(0), [contexts[1]]);
  });

  test.for([
    ["forgetting each message", (tracker, contexts) => contexts.map((each) => tracker.forgetIncomingMessage(each))],
    ["a reset", (tracker) => tracker.reset()],
  ])("%s drops open asks, the current turn and queued turns", ([, drop]) => {
    const { tracker, contexts } = tracking(["ann:ask*", "bea:ask*"]);
    drop(tracker, contexts);
    expect(refusal(tracker)).toBe(NOTHING);
    tracker.beginTurn(0);
    expect(refusal(tracker)).toBe(NOTHING);
  });

  test("forgetting an equal copy changes nothing", () => {
    const { tracker, contexts } = tracking(["ann:ask*"]);
    tracker.forgetIncomingMessage({ ...contexts[0] });
    expectSameObjects(tracker.listPending(0), contexts);
  });
});

describe("open asks", () => {
  const ask = (id) => message(id, { expectsReply: true });

  test("a context holds the caller's objects and the time of arrival", () => {
    const [before, received] = [Date.now(), ask("m1")];
    const context = new ReplyTracker().recordIncomingMessage(SENDERS.ann, received);
    expectSameObjects([context.from, context.message], [SENDERS.ann, received]);
    expect(context.receivedAt).toBeGreaterThanOrEqual(before);
  });

  test("they are listed oldest first, a repeated one once", () => {
    const tracker = new ReplyTracker();
    const record = (id, at) => tracker.recordIncomingMessage(SENDERS.ann, ask(id), at);
    const [replaced, newer, older] = [record("m1", 1), record("m1", 30), record("m2", 20)];
    tracker.forgetIncomingMessage(replaced);
    expectSameObjects(tracker.listPending(30), [older, newer]);
  });

  test.for([
    [undefined, 600_000],
    [50, 50],
  ])("with a timeout of %s they last %i ms", ([timeoutMs, lifeMs]) => {
    const { tracker, contexts } = tracking(["ann:ask"], new ReplyTracker(timeoutMs));
    expectSameObjects(tracker.listPending(lifeMs), contexts);
    expect(thrown(() => tracker.resolveReplyTarget({}, lifeMs + 1)).message).toBe(NOTHING);
    expect(tracker.listPending(lifeMs + 1)).toEqual([]);
  });
});
