// Atomic in a team. HOST_ATOMIC and HOST_ATOMIC_EXTENSION are as in atomic.test.mjs.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect } from "vitest";
import { converse, prepareHost } from "../support/agents.mjs";
import { answerAsks, inbox, json, output } from "../support/cli.mjs";
import { test as base } from "../support/sandbox.mjs";

const { HOST_ATOMIC: command, HOST_ATOMIC_EXTENSION: extension } = process.env;

const test = base.extend({
  host: async ({ sandbox, broker: _ }, use) =>
    use(await prepareHost(sandbox, { command, setup: ["--extension-dir", extension] })),
  worker: async ({ host }, use) => use(await host.open("worker")),
});

describe.runIf(command)("Atomic", () => {
  test("cannot write or change a file that another has claimed, but can under its own claim", async ({
    sandbox,
    alice,
    worker,
  }) => {
    const path = join(sandbox.home, "notes.txt");
    writeFileSync(path, "before\n");
    await alice.claim(path, { reason: "Sorting" });
    const use = converse(worker, await worker.prompt());
    const [heading] = (await use("read", { path: "notes.txt" })).match(/^\[.+\]$/m);
    const change = { input: `${heading}\nreplace 1..1:\n+after` };
    expect(await use("write", { path, content: "after\n" })).toMatch(/claimed by "alice".*Sorting/);
    expect(await use("edit", change)).toMatch(/claimed by "alice".*Sorting/);
    expect(readFileSync(path, "utf8")).toBe("before\n");

    await alice.release();
    await use("intercom_team", { action: "claim", paths: ["notes.txt"] });
    expect(await alice.claims()).toMatchObject([{ holder: { name: "worker" }, paths: [path] }]);
    await use("edit", change);
    expect(readFileSync(path, "utf8")).toBe("after\n");
  });

  test("keeps its subagent off a claimed file too", async ({ sandbox, alice, worker }) => {
    const path = join(sandbox.home, "notes.txt");
    writeFileSync(path, "before\n");
    await alice.claim(path);
    (await worker.prompt()).use("subagent", { agent: "worker", task: "the subagent's task", model: "test/model-0" });
    const call = await worker.nextCall();
    expect(call.news).toContain("the subagent's task");
    expect(await converse(worker, call)("write", { path, content: "after\n" })).toContain('claimed by "alice"');
    expect(readFileSync(path, "utf8")).toBe("before\n");
  });

  test("plays the night as planner and as a pool's member", async ({ sandbox, host, worker }) => {
    const planner = await host.open("planner");
    const joining = converse(worker, await worker.prompt());
    await joining("intercom_team", { action: "join_pool", name: "builders" });
    joining.say();

    const plan = converse(planner, await planner.prompt());
    expect(await plan("intercom", { action: "send", to: "human", message: "Starting" })).toMatch(
      /^Message accepted.*is a person/,
    );
    expect(await inbox(sandbox, "human")).toMatchObject([{ text: "Starting" }]);
    const done = plan("intercom", { action: "ask", to: "builders", message: "job-1" });
    const first = await worker.nextCall();
    expect(first.news).toContain("job-1");
    const work = converse(worker, first);
    const answered = work("intercom", { action: "ask", to: "human", message: "May I drop the table?" });
    const [question] = await json(sandbox, ["inbox", "--as", "human", "--wait", "1m"]);
    await output(sandbox, ["reply", question.id, "Yes, after a backup", "--as", "human"]);
    expect(await answered).toContain("Yes, after a backup");
    await work("intercom", { action: "reply", message: "Dropped" });
    expect(await done).toContain("Dropped");

    await plan("intercom", { action: "send", to: "builders", message: "job-2" });
    work.say();
    const second = await worker.nextCall();
    expect(second.news).toContain("job-2");
    const endTool = await worker.runTool(second);
    await output(sandbox, ["send", "*", "STOP", "--priority", "urgent", "--as", "human"]);
    expect((await endTool()).news).toMatch(/human.*STOP/s);
    expect(await plan("intercom", { action: "list" })).toMatch(/human.*STOP/s);
  });

  test("sends to everyone, and asks everyone", async ({ alice, bob, worker }) => {
    const use = converse(worker, await worker.prompt());
    expect(await use("intercom", { action: "send", to: "*", message: "main is red" })).not.toMatch(/not |fail/i);
    for (const peer of [alice, bob]) expect(await peer.takeTexts()).toEqual(["main is red"]);
    answerAsks(alice, () => ({ text: "not me" }));
    answerAsks(bob, () => ({ text: "me" }));
    expect(await use("intercom_team", { action: "ask_all", text: "who pushed?" })).toMatch(
      /alice.*"not me".*bob.*"me"/s,
    );
    use.say();
    await sleep(2000);
    expect(worker.calls).toEqual([]);
  });

  test("two that keep thanking each other are braked, and lose nothing", async ({ sandbox, host, annotate }) => {
    const agents = { ann: await host.open("ann"), ben: await host.open("ben") };
    const shown = { ann: "", ben: "" };
    const sent = { ann: [], ben: [] };
    let count = 0;
    /** The model thanks the other for whatever it is shown, except for the result of its own tool. */
    function answer(name, call) {
      count++;
      shown[name] += `${call.news}\n`;
      if (!/thanks-|greet ben/.test(call.news)) return call.say();
      const to = name === "ann" ? "ben" : "ann";
      sent[to].push(`thanks-${count}`);
      call.use("intercom", { action: "send", to, message: `thanks-${count}` });
    }
    async function playUntilQuiet() {
      for (let quietSince = Date.now(); Date.now() - quietSince < 10_000; await sleep(10)) {
        for (const [name, { calls }] of Object.entries(agents)) {
          if (calls.length === 0) continue;
          answer(name, calls.shift());
          quietSince = Date.now();
        }
        expect(count).toBeLessThan(200);
      }
    }
    answer("ann", await agents.ann.prompt("greet ben"));
    await playUntilQuiet();
    await annotate(`${count} model calls, ${sent.ann.length + sent.ben.length} messages`);
    expect(sent.ann.length).toBeGreaterThanOrEqual(20);
    expect(await inbox(sandbox, "human")).toMatchObject([{ text: expect.stringMatching(/no other work between/) }]);

    // Their user's next prompt brings what has waited.
    for (const [name, agent] of Object.entries(agents)) {
      const call = await agent.prompt("status?");
      shown[name] += call.news;
      call.use("bash", { command: "true" });
      shown[name] += (await agent.nextCall()).news;
    }
    for (const name of Object.keys(agents)) {
      expect(shown[name].match(/thanks-\d+/g)).toEqual(sent[name]);
      expect(shown[name].match(/no other work between/g)).toHaveLength(1);
    }
  });
});
