import { expect, vi } from "vitest";

/** Retries `check` until it stops throwing, for changes that announce themselves with no event. */
export function eventually(check) {
  return vi.waitFor(check, { interval: 10, timeout: 30_000 });
}

/** The error that `promise` rejects with. */
export async function rejection(promise) {
  const error = await promise.then(
    (value) => expect.unreachable(`resolved with ${JSON.stringify(value)}`),
    (reason) => reason,
  );
  expect(error).toBeInstanceOf(Error);
  return error;
}

/** The whole text of the error that `promise` rejects with. */
export async function failure(promise) {
  return (await rejection(promise)).message;
}

/** The error that `action` throws. */
export function thrown(action) {
  try {
    action();
  } catch (error) {
    return error;
  }
  expect.unreachable("nothing was thrown");
}

/** Runs `action` and checks that it did not give up before `limitMs`. Being late is never a failure. */
export async function notBefore(limitMs, action) {
  const timerSlackMs = 100;
  const start = performance.now();
  const result = await action();
  expect(performance.now() - start).toBeGreaterThan(limitMs - timerSlackMs);
  return result;
}

/** Checks that two lists hold the very same objects. */
export function expectSameObjects(actual, expected) {
  expect(actual).toHaveLength(expected.length);
  for (const [index, object] of expected.entries()) expect(actual[index]).toBe(object);
}

/** Matches the result of a refused send. */
export function refusal(reason, code) {
  const text = reason instanceof RegExp ? expect.stringMatching(reason) : reason;
  return { delivered: false, reason: text, ...(code && { code }) };
}

/** Checks that `client` gets one message: the broker's word that `sent`, addressed to `name`, came to nothing. */
export async function expectNotice(client, sent, replyErrorCode, name) {
  const notices = await client.awaitMessages(1);
  const replyError = expect.stringContaining(name);
  expect(notices).toMatchObject([{ from: { name }, body: { replyTo: sent.id, replyError, replyErrorCode } }]);
  expect(notices[0].body.content.text).toBe(notices[0].body.replyError);
}
