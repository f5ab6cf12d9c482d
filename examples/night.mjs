// A night's work in a few seconds: a planner, a pool of three, a claim, a question for the human, and a stop.
// The agents are scripts, and the person types commands. All of it happens in a directory of its own.
import { execFile } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { brokerBinaryPath, connect } from "intercom-native";

/** @import { IntercomClient } from "intercom-native" */

const agentDir = realpathSync(mkdtempSync(join(tmpdir(), "intercom-")));
const group = "default";
const schema = join(agentDir, "schema.sql");
// This takes the place of the desktop notification. A real one would pass its stdin on to a phone.
mkdirSync(join(agentDir, "intercom"), { mode: 0o700 });
writeFileSync(join(agentDir, "intercom", "config.json"), JSON.stringify({ notifyCommand: "exit 0" }));

/** @param {...string} args */
async function intercom(...args) {
  const { stdout } = await promisify(execFile)(brokerBinaryPath(), [
    ...args,
    "--agent-dir",
    agentDir,
    "--group",
    group,
  ]);
  return stdout.trimEnd();
}

/** @type {Record<string, (builder: IntercomClient) => Promise<string>>} */
const JOBS = {
  async "Run the load test"(builder) {
    const stop = once(builder, "message");
    await builder.send("planner", { text: "This will take all night" });
    const [from, message] = await stop;
    throw new Error(`${from.name} said ${message.content.text}`);
  },
  async "Clean up the database"(builder) {
    await builder.claim(schema, { reason: "Dropping a table" });
    const answer = await builder.ask("human", { text: "May I drop old_orders?" });
    return `Dropped, as the human said: ${answer.content.text}`;
  },
  async "Add an index"(builder) {
    await builder.claim(schema).catch(async (refusal) => {
      await builder.send("planner", { text: `I must wait: ${refusal.message}` });
      await builder.claim(schema, { waitMs: 60_000 });
    });
    return "Added";
  },
};

/** @param {string} name */
async function startBuilder(name) {
  const builder = await connect({ name, group, agentDir });
  builder.on("message", async (from, message) => {
    const job = JOBS[message.content.text];
    if (!job) return;
    console.log(`${name} takes the job: ${message.content.text}`);
    const reply = await job(builder).then(
      (text) => ({ text }),
      (error) => ({ text: "Not done", replyError: error.message }),
    );
    await builder.release();
    await builder.reply(from, message, reply);
  });
  await builder.joinPool("builders");
  return builder;
}

const planner = await connect({ name: "planner", group, agentDir });
const builders = [await startBuilder("builder-1"), await startBuilder("builder-2"), await startBuilder("builder-3")];

/** @param {string} text */
async function assign(text) {
  const outcome = await planner.ask("builders", { text }).then(
    (reply) => reply.content.text,
    (error) => `failed: ${error.message}`,
  );
  return `planner hears of "${text}": ${outcome}`;
}

async function hearFromBuilder() {
  const [from, message] = await once(planner, "message");
  console.log(`${from.name} tells planner: ${message.content.text}`);
}

const loadTest = assign("Run the load test");
await hearFromBuilder();

// The second builder claims a file, and needs a decision. Its ask waits until the person answers.
const cleanUp = assign("Clean up the database");
const question = JSON.parse(await intercom("inbox", "--as", "human", "--wait", "1m", "--json"));
console.log(`${question.from.name} asks the human: ${question.text}`);

// The third needs the same file.
const addIndex = assign("Add an index");
await hearFromBuilder();

console.log('\n$ intercom reply ID "Yes, after a backup" --as human');
await intercom("reply", question.id, "Yes, after a backup", "--as", "human");
console.log(await cleanUp);
console.log(await addIndex);

console.log("\n$ intercom send '*' STOP --priority urgent --as human");
console.log(await intercom("send", "*", "STOP", "--priority", "urgent", "--as", "human"));
console.log(await loadTest);

await Promise.all([planner, ...builders].map((session) => session.disconnect()));
console.log("\n$ intercom log --problems");
console.log(await intercom("log", "--problems"));

rmSync(agentDir, { recursive: true, maxRetries: 3 });
