// Two sessions ask and answer through a broker that is started for them, in a directory of their own.
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { connect } from "intercom-native";

const agentDir = mkdtempSync(join(tmpdir(), "intercom-"));
const planner = await connect({ name: "planner", agentDir });
const worker = await connect({ name: "worker", agentDir });

async function answer() {
  const [from, message] = await once(worker, "message");
  console.log(`${from.name} asked: ${message.content.text}`);
  await worker.reply(from, message, { text: "Yes, all green." });
}

const [reply] = await Promise.all([planner.ask("worker", { text: "Do the tests pass?" }), answer()]);
console.log(`worker answered: ${reply.content.text}`);

await Promise.all([planner.disconnect(), worker.disconnect()]);
rmSync(agentDir, { recursive: true, maxRetries: 3 });
