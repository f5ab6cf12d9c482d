import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { fixturePath, RUNTIMES } from "./sandbox.mjs";

/** A session of our client in a process of its own, which takes one order at a time. */
export async function startSession(sandbox, name) {
  const stdio = ["ignore", "inherit", "inherit", "ipc"];
  const child = sandbox.start(RUNTIMES.Node, [fixturePath("session.mjs"), name], { stdio });
  const answer = async () => {
    const [{ value, error }] = await Promise.race([
      once(child, "message"),
      child.exited.then(({ code, signal }) => [{ error: `ended with ${signal ?? code}` }]),
    ]);
    if (error) throw new Error(`${name}: ${error}`);
    return value;
  };
  const order = (action, ...args) => {
    child.send({ action, args });
    return answer();
  };
  return {
    sessionId: await answer(),
    order,
    signal: (signal) => child.kill(signal),
    kill: () => child.kill("SIGKILL") && child.exited,
    /** Blocks the session's event loop until the function that this resolves with is called. */
    async block() {
      const path = join(sandbox.home, `release-${name}`);
      await order("block", path);
      return () => writeFileSync(path, "");
    },
  };
}
