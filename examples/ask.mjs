// Two sessions ask and answer through a broker that is started for them, in a directory of their own.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { connect } from "intercom-native";

const agentDir = mkdtempSync(join(tmpdir(), "intercom-"));
const planner = await connect({ name: "planner", agentDir });
const worker = await connect({ name: "worker", agentDir });

worker.on("message", (from, message) => {
  console.log(`${from.name} asked: ${message.content.text}`);
  worker.reply(from, message, { text: "Yes, all green." });
});

const reply = await planner.ask("worker", { text: "Do the tests pass?" });
console.log(`worker answered: ${reply.content.text}`);

await Promise.all([planner.disconnect(), worker.disconnect()]);
rmSync(agentDir, { recursive: true, maxRetries: 3 });
