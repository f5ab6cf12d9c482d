import { chmodSync, chownSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect } from "vitest";
import { eventually } from "./support/assertions.mjs";
import { copyPackage, installHost, intercom, snapshot, writeTree } from "./support/host.mjs";
import { connectPi } from "./support/pi.mjs";
import { registration } from "./support/records.mjs";
import { deadPid, EXECUTABLE, test } from "./support/sandbox.mjs";
import { dial, dialAs, mockBroker } from "./support/wire.mjs";

/** The report, having checked that the exit code agrees with it. */
const doctor = async (sandbox, executable) => reportOf(await intercom(sandbox, ["doctor", "--json"], executable));

function reportOf({ code, stdout }) {
  const report = JSON.parse(stdout);
  const problems = report.findings.filter(({ ok }) => !ok);
  expect([code, report.ok]).toEqual(problems.length > 0 ? [1, false] : [0, true]);
  for (const { fix } of problems) expect(fix).toMatch(/\w/);
  return { ...report, problems: problems.map(({ topic, message }) => `${topic}: ${message}`) };
}

const matching = (...patterns) => patterns.map((pattern) => expect.stringMatching(pattern));

test("a fresh machine has no problems, and gets no files", async ({ sandbox }) => {
  expect((await doctor(sandbox)).problems).toEqual([]);
  expect(snapshot(sandbox.home)).toEqual({});
});

test("a working setup is described in words, and no session sees the check", async ({ sandbox, broker, alice }) => {
  installHost(sandbox);
  await intercom(sandbox, ["setup"]);
  const { code, stdout } = await intercom(sandbox, ["doctor"]);
  expect(stdout).toMatch(/host +Atomic 1\.0\.0 .* is set up to load our modules/);
  expect(stdout).toMatch(/sessions +1 on our client: alice/);
  expect(stdout).toMatch(new RegExp(`broker +Our broker [\\d.]+ answers \\(pid ${broker.pid}\\)`));
  expect(stdout).toMatch(/broker\.log:\n.*listening/);
  expect(code).toBe(0);
  expect(await alice.takeEvents()).toEqual([]);
});

test.for([
  ["a host upgrade that removes it", ({ dir }) => rmSync(join(dir, "broker/client.js")), /^host: .*out of date/],
  [
    "a host upgrade that keeps it",
    ({ dir }) => writeTree(dir, { "package.json": '{"version":"2.0.0"}' }),
    /^host: Atomic 2\.0\.0 .*out of date/,
  ],
  [
    "a host that is installed anew",
    ({ root }, sandbox) => {
      rmSync(root, { recursive: true });
      installHost(sandbox, { layout: "standalone binary" });
    },
    /^host: .*lost its setup/,
  ],
  ["a damaged record", (_, sandbox) => sandbox.write("setup.json", "{"), /^setup: .*setup\.json: .*line 1/],
  ["an emptied config", (_, sandbox) => sandbox.write("config.json", "{}"), /^config: .*no longer names our broker/],
  [
    "a byte-order mark",
    (_, sandbox) => sandbox.write("config.json", `\ufeff${readFileSync(join(sandbox.intercomDir, "config.json"))}`),
    /^config: .*byte-order mark/,
  ],
])("setup is found broken by %s, and mends it", async ([, damage, problem], { sandbox }) => {
  const host = installHost(sandbox);
  await intercom(sandbox, ["setup"]);
  damage(host, sandbox);
  expect((await doctor(sandbox)).problems).toEqual(matching(problem));
  await intercom(sandbox, ["setup"]);
  expect((await doctor(sandbox)).problems).toEqual([]);
});

test.for([
  ["config.json", '{"a": 1,,}', /^config: .*config\.json: .*line 1 column 9/],
  ["config.json", '{"idPrefixes": "no"}', /^config: .*"idPrefixes" must be true or false/],
  ["config.json", '{"brokerCommand": "/gone"}', /^config: .*does not exist: \/gone/],
  ["broker.spawn.lock", `${deadPid()}\n0\n`, /^files: .*broker\.spawn\.lock is stale/],
])("%s holding %j is a problem", async ([name, text, problem], { sandbox }) => {
  sandbox.write(name, text);
  expect((await doctor(sandbox)).problems).toEqual(matching(problem));
});

test("a stopped broker and a killed one's files are problems", async ({ sandbox, broker }) => {
  broker.kill("SIGSTOP");
  expect((await doctor(sandbox)).problems).toEqual(matching(/^broker: .*does not answer/));
  broker.kill("SIGKILL");
  await broker.exited;
  expect((await doctor(sandbox)).problems).toEqual(
    matching(/native\.sock is stale/, /native\.pid is stale/, /broker\.sock is stale/, /broker\.pid is stale/),
  );
});

test("another broker answering after setup is a problem", async ({ sandbox }) => {
  await intercom(sandbox, ["setup", "--broker-only"]);
  const { accept } = await mockBroker(sandbox);
  const report = doctor(sandbox);
  const probe = await accept();
  const checking = accept();
  probe.socket.end();
  (await checking).write({ type: "registered", sessionId: "id" });
  expect((await report).problems).toEqual(matching(/^broker: The extension's own broker answers/));
});

test("the host's own broker beside ours is no problem", async ({ sandbox }) => {
  const { accept } = await mockBroker(sandbox);
  async function serve() {
    const wire = await accept();
    void serve();
    for (let frame = await wire.next(); frame; frame = await wire.next()) {
      if (frame.type === "register") wire.write({ type: "registered", sessionId: "id" });
      if (frame.type === "list") wire.write({ type: "sessions", requestId: frame.requestId, sessions: [] });
    }
    wire.socket.end();
  }
  void serve();
  const theirs = sandbox.start("cat", []);
  sandbox.write("broker.pid", `${theirs.pid}`);
  const ours = sandbox.start(EXECUTABLE, ["broker", "--keep-alive"]);
  await eventually(() => expect(Number(readFileSync(join(sandbox.intercomDir, "native.pid")))).toBe(ours.pid));

  const { findings, problems } = await doctor(sandbox);
  expect(problems).toEqual([]);
  expect(findings.filter(({ topic }) => topic === "broker").map(({ message }) => message)).toEqual(
    matching(`^Our broker .*pid ${ours.pid}`, `own broker answers .pid ${theirs.pid}.* beside ours`),
  );
});

test("a host that is not set up is not called ok", async ({ sandbox }) => {
  installHost(sandbox);
  writeTree(sandbox.home, { ".claude/settings.json": "{}", ".pi/agent/settings.json": "{}" });
  writeFileSync(join(sandbox.path, "pi"), "", { mode: 0o755 });
  const { code, stdout } = await intercom(sandbox, ["doctor"]);
  for (const topic of ["host", "pi", "claude"])
    expect(stdout).toMatch(new RegExp(`^note +${topic} .* is not set up`, "m"));
  expect(stdout).toMatch(/Not set up: Atomic, pi, Claude Code\.\n$/);
  expect(code).toBe(0);
});

test("each session's client is told, and an Atomic that lacks ours is a problem", async ({ sandbox, alice: _ }) => {
  installHost(sandbox);
  await intercom(sandbox, ["setup"]);
  await dialAs(sandbox, "script");
  await connectPi(sandbox, "pia");
  const { findings, problems } = await doctor(sandbox);
  expect(findings.filter(({ topic }) => topic === "sessions").map(({ message }) => message)).toEqual([
    "1 on our client: alice.",
    "1 on the reference's client: script.",
    "1 on pi-intercom's client: pia.",
  ]);
  expect(problems).toEqual([]);

  const { pid } = sandbox.start("cat", [], { argv0: "atomic" });
  const wire = await dial(sandbox);
  wire.write({ type: "register", session: registration("early", { pid }) });
  await wire.next();
  expect((await doctor(sandbox)).problems).toEqual(matching(/^sessions: .*not loaded our modules: early\.$/));
});

test.for([
  ["History", "history"],
  ["mail_seconds", "mailSeconds"],
  ["brokerComand", "brokerCommand"],
  ["joinAtStratup", "joinAtStartup"],
])("the key %s is named with its fix, and in the broker's log", async ([key, meant], { sandbox }) => {
  sandbox.write("config.json", JSON.stringify({ [key]: false }));
  await sandbox.startBroker();
  const { findings, problems, log } = await doctor(sandbox);
  expect(problems).toEqual(matching(`^config: .*"${key}"`));
  expect(findings.find(({ ok }) => !ok).fix).toBe(`Rename it to "${meant}".`);
  expect(log.tail.join("\n")).toContain(`unknown key "${key}". Did you mean "${meant}"?`);
});

test("other hosts' keys are known, and a key that is like none is only mentioned", async ({ sandbox }) => {
  const keys = { maxPendingAsks: 6, joinAtStartup: true, stableId: "a", inboundTrigger: "never", later: 1 };
  sandbox.write("config.json", JSON.stringify(keys));
  const { findings, problems } = await doctor(sandbox);
  expect(problems).toEqual([]);
  expect(findings.flatMap(({ message }) => message.match(/has the key "\w+"/) ?? [])).toEqual(['has the key "later"']);
});

/** Root may do anything, so under root this runs doctor as nobody, who is given the directory. */
function asUser(sandbox) {
  const executable = copyPackage(join(sandbox.home, "package"));
  const user = process.getuid() === 0 ? { uid: 65534, gid: 65534 } : {};
  if (user.uid)
    for (const dir of [sandbox.home, sandbox.agentDir, sandbox.intercomDir]) chownSync(dir, user.uid, user.gid);
  return async () =>
    reportOf(await sandbox.start(executable, ["doctor", "--json"], { ...user, env: sandbox.env }).exited);
}

test.for(["broker.log", "history.jsonl", "broker.spawn.guard", "names/bob"])(
  "a %s that cannot be written is a problem",
  async (name, { sandbox }) => {
    writeTree(sandbox.intercomDir, { [name]: "", "config.json": "{}" });
    for (const file of [name, "config.json"]) chmodSync(join(sandbox.intercomDir, file), 0o444);
    if (name.includes("/")) chmodSync(join(sandbox.intercomDir, "names"), 0o777);
    const { findings, problems } = await asUser(sandbox)();
    expect(problems).toEqual([`files: You cannot write to ${join(sandbox.intercomDir, name)}.`]);
    expect(findings.find(({ ok }) => !ok).fix).toContain("chown");
  },
);

test.for(["our broker", "another"])(
  "a denied connect to %s is a problem, and nothing is stale",
  async (whose, { sandbox }) => {
    await (whose === "another" ? mockBroker(sandbox) : sandbox.startBroker());
    chmodSync(join(sandbox.intercomDir, whose === "another" ? "broker.sock" : "native.sock"), 0);
    const { problems } = await asUser(sandbox)();
    expect(problems).toContainEqual(expect.stringMatching(/^broker: connect EACCES .*denied, by a sandbox/));
    expect(problems.join()).not.toContain("stale");
  },
);

test("a second broker is a problem, though no socket leads to it", async ({ sandbox, broker }) => {
  // A stopped broker cannot notice that its directory is gone.
  broker.kill("SIGSTOP");
  rmSync(sandbox.intercomDir, { recursive: true });
  const second = await sandbox.startBroker();
  const pids = [broker.pid, second.pid].sort((a, b) => a - b).join(", ");
  expect((await doctor(sandbox)).problems).toEqual(matching(`^broker: 2 of our brokers run in .*\\(pids ${pids}\\)`));
});

test("a shell in another group than the team is a problem", async ({ sandbox, connect }) => {
  await connect("alice", { group: "red" });
  expect((await doctor(sandbox)).problems).toEqual(matching(/^shell: .*group default, where no session is.* red\.$/));
  sandbox.env.ATOMIC_INTERCOM_GROUP = "red";
  expect((await doctor(sandbox)).problems).toEqual([]);
});

test("a shell with another HOME than the team is a problem", async ({ sandbox }) => {
  const team = sandbox.another(".atomic/agent");
  team.start(EXECUTABLE, ["broker", "--keep-alive"], { env: { HOME: team.home } });
  await team.brokerPid();
  await team.connect("alice");
  sandbox.env = { HOME: sandbox.home };
  const { findings } = await doctor(sandbox);
  expect(findings).toContainEqual({
    topic: "shell",
    ok: false,
    message: expect.stringMatching(`HOME is ${sandbox.home}, .* has the HOME ${team.home}`),
    fix: `Set INTERCOM_DIR="${team.intercomDir}".`,
  });
  sandbox.env.INTERCOM_DIR = team.intercomDir;
  expect((await doctor(sandbox)).problems).toEqual([]);
});

test("an open or unusable directory is a problem", async ({ sandbox }) => {
  sandbox.write("config.json", "{}");
  chmodSync(sandbox.intercomDir, 0o777);
  expect((await doctor(sandbox)).problems).toEqual(matching(/^directory: .*mode 777/));
  rmSync(sandbox.intercomDir, { recursive: true });
  writeFileSync(sandbox.intercomDir, "");
  expect((await doctor(sandbox)).problems).toContainEqual(expect.stringMatching(/^directory: .*not a directory/));
});

test("an addon that does not load is a problem", async ({ sandbox }) => {
  const executable = copyPackage(join(sandbox.home, "package"));
  writeTree(sandbox.home, { "package/intercom-native.node": "damaged" });
  sandbox.path = dirname(process.execPath);
  expect((await doctor(sandbox, executable)).problems).toEqual(matching(/^package: The addon does not load/));
});

test("control characters in the log do not reach the terminal", async ({ sandbox }) => {
  sandbox.write("broker.log", "red \x1b[31m\x9b alert\n");
  expect((await intercom(sandbox, ["doctor"])).stdout).toContain("red \\u001b[31m\\u009b alert");
  expect((await doctor(sandbox)).log.tail).toEqual(["red \x1b[31m\x9b alert"]);
});
