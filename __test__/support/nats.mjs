import { mkdtempSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { dirname, join, resolve as resolvePath } from "node:path";
import { expect } from "vitest";
import { findProgram } from "../../scripts/nats-server.mjs";
import { eventually } from "./assertions.mjs";
import { startProgram } from "./cli.mjs";
import { EXECUTABLE } from "./sandbox.mjs";

// The developer's own server and credentials must not leak into the suite.
for (const name of Object.keys(process.env)) if (name.startsWith("NATS_")) delete process.env[name];

/** Loopback ports that nothing listens on. They are below the range that outgoing connections take theirs from. */
export async function freePorts(count) {
  const holders = [];
  while (holders.length < count) {
    const holder = createServer();
    const port = 10_000 + Math.floor(Math.random() * 22_000);
    await new Promise((resolve, reject) => {
      holder.on("error", (error) => (error.code === "EADDRINUSE" ? resolve() : reject(error)));
      holder.listen(port, "127.0.0.1", () => resolve(holders.push(holder)));
    });
  }
  const ports = holders.map((holder) => holder.address().port);
  await Promise.all(holders.map((holder) => new Promise((resolve) => holder.close(resolve))));
  return ports;
}

/** Resolves once `child` has printed `pattern` on `stream`, and rejects with its output if it ends before that. */
function printed(child, stream, pattern) {
  return new Promise((resolve, reject) => {
    const check = () => pattern.test(child.printed[stream]) && resolve(child[stream].off("data", check));
    child[stream].on("data", check);
    check();
    child.exited.then(({ code, signal, stdout, stderr }) => {
      reject(new Error(`${child.spawnfile} ended with ${signal ?? code} before ${pattern}:\n${stdout}${stderr}`));
    }, reject);
  });
}

const NATS_SERVER = findProgram("nats-server") ?? "nats-server";
/** Debian installs the server in /usr/sbin, which a user's PATH lacks. */
export const NATS_PATH = `${dirname(NATS_SERVER)}:${process.env.PATH}`;

/** The executable of release 0.1.0, if the tests of mixed links are to run. */
export const RELEASED = process.env.RELEASED_INTERCOM && resolvePath(process.env.RELEASED_INTERCOM);

/** A real `nats-server` that ends with its sandbox. It keeps its port and its store over restarts. */
class NatsServer {
  #sandbox;
  #args;
  #monitorPort;

  constructor(sandbox, [port, monitorPort], { jetstream = true, config = "", args = [] }) {
    const directory = mkdtempSync(join(sandbox.home, "nats-"));
    const configPath = join(directory, "server.conf");
    writeFileSync(configPath, `${config}\n`);
    this.#sandbox = sandbox;
    this.#args = ["-c", configPath, "-a", "127.0.0.1", "-p", String(port), "-m", String(monitorPort), ...args];
    if (jetstream) this.#args.push("-js", "-sd", directory);
    this.#monitorPort = monitorPort;
    this.storage = join(directory, "jetstream");
    this.port = port;
    this.url = `nats://127.0.0.1:${port}`;
  }

  async start() {
    this.process = startProgram(this.#sandbox, NATS_SERVER, this.#args);
    await printed(this.process, "stderr", /Server is ready/);
    return this;
  }

  /** What the server's monitoring says at this path. */
  async report(path) {
    return (await fetch(`http://127.0.0.1:${this.#monitorPort}/${path}`)).json();
  }

  /** The streams on this server, each with its `config` and `state`. */
  async streams() {
    const { account_details: accounts = [] } = await this.report("jsz?streams=true&config=true");
    return accounts.flatMap((account) => account.stream_detail ?? []);
  }

  async stop(signal = "SIGTERM") {
    this.process.kill(signal);
    await this.process.exited;
  }

  kill() {
    return this.stop("SIGKILL");
  }

  async restart(signal = "SIGKILL") {
    await this.stop(signal);
    await this.start();
  }
}

/** Starts a server. Options: `jetstream` (true by default), `config` (the text of its file) and `args`. */
export async function startNats(sandbox, options = {}) {
  return new NatsServer(sandbox, await freePorts(2), options).start();
}

/** Starts a hub and a leaf node that is connected to it, each with options as for `startNats`. */
export async function startLeafAndHub(sandbox, leafOptions = {}, hubOptions = {}) {
  const [port, ...ports] = await freePorts(5);
  const start = (options, leafnodes) => {
    const config = `leafnodes { ${leafnodes} }\n${options.config ?? ""}`;
    return new NatsServer(sandbox, ports.splice(0, 2), { ...options, config }).start();
  };
  const hub = await start(hubOptions, `listen: "127.0.0.1:${port}"`);
  const leaf = await start(leafOptions, `remotes: [{ url: "nats://127.0.0.1:${port}" }]`);
  await eventually(async () => expect((await hub.report("leafz")).leafnodes).toBe(1));
  return { leaf, hub };
}

/** Starts three servers and waits until JetStream has a leader. `url` names them all. */
export async function startCluster(sandbox, { config = "", advertises = true } = {}) {
  const ports = await freePorts(9);
  const monitorPorts = ports.splice(6);
  const routes = ports.splice(3).map((port) => `127.0.0.1:${port}`);
  const nodes = await Promise.all(
    ports.map((port, index) => {
      const others = routes.filter((_, other) => other !== index).map((route) => `"nats://${route}"`);
      const cluster = `cluster { name: test, listen: "${routes[index]}", routes: [${others}], no_advertise: ${!advertises} }`;
      return new NatsServer(sandbox, [port, monitorPorts[index]], {
        config: `server_name: node${index}\n${cluster}\n${config}`,
      }).start();
    }),
  );
  await Promise.any(nodes.map((node) => printed(node.process, "stderr", /JetStream cluster (new )?metadata leader/)));
  return { nodes, url: nodes.map((node) => node.url).join(",") };
}

/** Starts `intercom link` without waiting. Without a `url`, `env` has to name the server. */
export function spawnLink(
  sandbox,
  url,
  machine,
  { groups = ["default"], args = [], env, executable = EXECUTABLE } = {},
) {
  const options = [...(url ? ["--nats", url] : []), `--machine=${machine}`, ...groups.map((name) => `--group=${name}`)];
  return startProgram(sandbox, executable, ["link", ...options, ...args], { env });
}

/** Starts `intercom link`, and resolves to its process once it has linked. */
export async function startLink(sandbox, url, machine, options) {
  const link = spawnLink(sandbox, url, machine, options);
  await printed(link, "stdout", /^Linked.*\n/m);
  return link;
}

/** A new sandbox for each name, with a running broker, and with its link as `link`. */
export function startMachines(sandbox, url, machineNames, options) {
  return Promise.all(
    machineNames.map(async (name) => {
      const machine = sandbox.another();
      await machine.startBroker();
      machine.link = await startLink(machine, url, name, options);
      return machine;
    }),
  );
}

/** Waits until `client` lists `name` with these fields, and returns that session. */
export function seen(client, name, fields = {}) {
  return eventually(async () => {
    const sessions = await client.listSessions();
    expect(sessions).toContainEqual(expect.objectContaining({ name, ...fields }));
    return sessions.find((session) => session.name === name);
  });
}
