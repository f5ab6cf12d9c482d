// Measures a hook that has no mail, as runs after every tool call, beside the start of an empty process.
//
//   hook.mjs    on Linux, with bash
import { spawn } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { median, rounded, table } from "./numbers.mjs";
import { withDirectory, withServer } from "./server.mjs";

const EXECUTABLE = fileURLToPath(new URL("../../target/release/intercom", import.meta.url));
const EVENT = { hook_event_name: "PostToolUse", session_id: "s", tool_name: "Bash", tool_response: "x".repeat(2000) };
const ROUNDS = 9;
const RUNS = 300;

/** The host is a shell, which adds far less to a start than Node would. It prints each round's microseconds. */
const HOST = `
  coproc server { exec "$1" mcp --host claude; }
  until "$1" list | grep -q claude; do sleep 0.1; done
  measure() {
    local start=\${EPOCHREALTIME/[.,]/}
    for ((run = 0; run < ${RUNS}; run++)); do "$@" < event.json; done
    printf '%s ' $((\${EPOCHREALTIME/[.,]/} - start))
  }
  for ((round = 0; round < ${ROUNDS}; round++)); do measure /bin/true; measure "$1" hook claude; echo; done
  "$1" list | grep -q working
`;

await withDirectory((dir) =>
  withServer([EXECUTABLE, "broker", "--keep-alive"], dir, async () => {
    writeFileSync(join(dir, "event.json"), JSON.stringify(EVENT));
    writeFileSync(join(dir, "host.sh"), HOST);
    const env = { ...process.env, HOME: dir, ATOMIC_CODING_AGENT_DIR: dir };
    // Under its own name, it would be taken for a shell that only starts the server.
    const host = spawn("bash", ["host.sh", EXECUTABLE], {
      argv0: "host",
      cwd: dir,
      env,
      stdio: ["ignore", "pipe", "inherit"],
    });
    const [output, code] = await Promise.all([text(host.stdout), new Promise((resolve) => host.on("exit", resolve))]);
    if (code !== 0) throw new Error("The hooks did not reach their server");
    const rounds = output
      .trim()
      .split("\n")
      .map((line) => line.trim().split(" "));
    const [empty = 0, hook = 0] = [0, 1].map((column) => median(rounds.map((round) => Number(round[column]) / RUNS)));
    const rows = [
      ["An empty process", rounded(empty), "1"],
      ["A hook with no mail", rounded(hook), rounded(hook / empty)],
    ];
    console.log(table(["Start to exit", "Median, µs", "Times"], rows));
  }),
);
