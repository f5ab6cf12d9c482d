import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { describe, expect, test } from "vitest";
import { growth } from "../benches/system/soak-gauges.mjs";
import { Traffic } from "../benches/system/traffic.mjs";
import { EXECUTABLE, projectPath } from "./support/sandbox.mjs";

const node = (...args) => promisify(execFile)(process.execPath, args, { cwd: projectPath(".") });
const bench = (...args) => node("benches/system/bench.mjs", "--quick", "--runtime", process.execPath, ...args);

describe.runIf(process.platform === "linux")("the benchmark and the soak", () => {
  test("the benchmark compares another broker and client with ours", async () => {
    const others = ["--vs-broker", `${EXECUTABLE} broker`, "--vs-client", "index.js"];
    const { stdout } = await bench("--json", "--only", "start,message-1mib,held,sessions-10,client", ...others);
    const { figures, failures } = JSON.parse(stdout);
    expect(failures).toEqual([]);
    expect(figures).toHaveLength(14);
    const compared = figures.filter(({ figure }) => !figure.includes("addon alone"));
    for (const { figure, medians } of compared) expect(medians["Times better"], figure).toBeGreaterThan(0);
  });

  test("the benchmark prints a table of the queue's sizes", async () => {
    expect((await bench("--only", "queue")).stdout).toMatch(/^\| enqueue( +\| +[\d.,]+){3} \|$/m);
  });

  test("the benchmark compares a broadcast with single sends", { timeout: 180_000 }, async () => {
    const { stdout } = await bench("--only", "broadcast-100");
    expect(stdout).toMatch(/^\| 100 sessions, until their states are stored( +\| +[\d.,]+){5} \|$/m);
  });

  test("the benchmark compares many claims with few", { timeout: 120_000 }, async () => {
    const { figures } = JSON.parse((await bench("--json", "--only", "claims")).stdout);
    expect(figures).toHaveLength(10);
    for (const { figure, medians } of figures) expect(medians["10,000 / 100"], figure).toBeGreaterThan(0);
  });

  test("a broker that does not start fails the benchmark, which still reports ours", async () => {
    await expect(bench("--only", "start", "--vs-broker", "false")).rejects.toMatchObject({
      code: 1,
      stdout: expect.stringMatching(/Memory, idle.*start, Other.*false ended with 1/s),
    });
  });

  test("the soak runs every activity and prints its samples", async () => {
    const { stdout } = await node("--expose-gc", "benches/system/soak.mjs", "--minutes", "0.01");
    expect(stdout).toMatch(/Broker MiB.*stalled-reader.*No message was lost/s);
  });
});

test("a lost, repeated or changed message is noticed", () => {
  const traffic = new Traffic("text");
  traffic.arrive(0, "text");
  expect(() => traffic.arrive(2, "text")).toThrow("in place of 1");
  expect(() => traffic.arrive(0, "text")).toThrow("in place of 1");
  expect(() => traffic.arrive(1, "next")).toThrow("changed");
});

test("growth counts only after the first third of a soak", () => {
  const faults = (gauge, values) => growth(values.map((value) => ({ [gauge]: value })));
  expect(faults("Broker MiB", [5, 10, 10.2])).toEqual([]);
  expect(faults("Broker MiB", [10, 10, 11])).toEqual(["Broker MiB grew from 10 to 11"]);
  expect(faults("Host fds", [30, 30, 31])).toEqual(["Host fds grew from 30 to 31"]);
  expect(faults("History MiB", [12, 8, 16])).toEqual([]);
  expect(faults("History MiB", [17, 8, 8])).toEqual(["History MiB reached 17"]);
});
