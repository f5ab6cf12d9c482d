// Two sessions ask and answer through a broker that is started for them, in a directory of their own.
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { IntercomClient, spawnBrokerIfNeeded } from "intercom-native";

const agentDir = mkdtempSync(join(tmpdir(), "intercom-"));
process.env.ATOMIC_CODING_AGENT_DIR = agentDir;
await spawnBrokerIfNeeded();

/** @param {string} name */
async function session(name) {
  const client = new IntercomClient();
  const now = Date.now();
  await client.connect({
    name,
    cwd: process.cwd(),
    model: "none",
    pid: process.pid,
    startedAt: now,
    lastActivity: now,
  });
  return client;
}

const planner = await session("planner");
const worker = await session("worker");

worker.on("message", (from, message) => {
  console.log(`${from.name} asked: ${message.content.text}`);
  worker.send(from.id, { text: "Yes, all green.", replyTo: message.id });
});

const answered = once(planner, "message");
await planner.send("worker", { text: "Do the tests pass?", expectsReply: true });
const [from, reply] = await answered;
console.log(`${from.name} answered: ${reply.content.text}`);

await Promise.all([planner.disconnect(), worker.disconnect()]);
rmSync(agentDir, { recursive: true });
