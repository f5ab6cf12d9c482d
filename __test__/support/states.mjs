import { InboundIdleQueue, IntercomClient, ReplyTracker } from "intercom-native";
import { expect } from "vitest";
import { eventually } from "./assertions.mjs";
import { registration } from "./records.mjs";

/** Waits until a message's status has these fields, and returns it. */
export function expectStatus(client, { id }, fields) {
  return eventually(async () => {
    const status = await client.status(id);
    expect(status).toMatchObject(typeof fields === "string" ? { state: fields } : fields);
    return status;
  });
}

/** Makes a name known to the broker, and absent. */
export async function visit(sandbox, name) {
  await (await sandbox.connect(name)).disconnect();
}

/** A session that has no `message` listener. */
export async function connectDeaf(sandbox, name) {
  const client = new IntercomClient();
  sandbox.defer(() => client.disconnect());
  sandbox.enter();
  await client.connect(registration(name));
  return client;
}

/** A session whose model is busy, so that what comes waits in its idle queue. */
export async function connectBusy(sandbox, name) {
  const client = await connectDeaf(sandbox, name);
  const queue = new InboundIdleQueue();
  const tracker = new ReplyTracker();
  client.on("message", (from, message) => {
    tracker.recordIncomingMessage(from, message);
    queue.enqueue({ from, message, bodyText: message.content.text });
  });
  return {
    client,
    queue,
    tracker,
    awaitQueued: (count) => eventually(() => expect(queue.size).toBe(count)),
    /** What the model is shown when its turn ends. */
    read: () => queue.drain().map(({ bodyText }) => bodyText),
  };
}
