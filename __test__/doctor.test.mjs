import { chmodSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect } from "vitest";
import { copyPackage, installHost, intercom, snapshot, writeTree } from "./support/host.mjs";
import { deadPid, test } from "./support/sandbox.mjs";
import { mockBroker } from "./support/wire.mjs";

/** The report, having checked that the exit code agrees with it. */
async function doctor(sandbox, executable) {
  const { code, stdout } = await intercom(sandbox, ["doctor", "--json"], executable);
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
  expect(stdout).toMatch(/host +Atomic 1\.0\.0 .* runs on our modules/);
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
  expect((await doctor(sandbox)).problems).toEqual(matching(/broker\.sock is stale/, /broker\.pid is stale/));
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
