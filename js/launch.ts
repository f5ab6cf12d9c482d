// How a broker is started, the first time and after a crash.
import { locateExecutable } from "./binaries";
import { toError } from "./convert";
import { type Done, type Launch, native, type Variables } from "./native";

type Command = Omit<Launch, "executable">;

/** The last command that was asked for in each intercom directory, and that did not fail. */
const commands = new Map<string, Command>();

export function launchFor(env: Variables): Launch {
  return { ...commands.get(native.paths(env).dir), executable: locateExecutable().path };
}

function whenDone(start: (done: Done) => void): Promise<void> {
  return new Promise((resolve, reject) => start((error) => (error ? reject(toError(JSON.parse(error))) : resolve())));
}

export function awaitBroker(env: Variables, timeoutMs?: number): Promise<void> {
  return whenDone((done) => native.waitForBroker(timeoutMs, env, done));
}

export async function ensureBroker(env: Variables, command: Command): Promise<void> {
  // A problem with our executable matters only if it has to run: not for a live broker or a custom command.
  const { path: executable, problem } = locateExecutable();
  try {
    await whenDone((done) => native.ensureBroker({ ...command, executable }, env, done));
  } catch (error) {
    if (problem && error instanceof Error && error.message.includes(executable)) {
      throw toError({ code: "BROKER_START", message: `Failed to spawn intercom broker: ${problem}` });
    }
    throw error;
  }
  commands.set(native.paths(env).dir, command);
}
