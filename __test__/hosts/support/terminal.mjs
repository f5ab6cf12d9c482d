import { execFile } from "node:child_process";
import { promisify } from "node:util";

const run = promisify(execFile);

/** One program in a terminal of its own. What it last showed stays readable after it has ended. */
class Pane {
  #tmux;
  #id;

  constructor(tmux, id, pid) {
    this.#tmux = tmux;
    this.#id = id;
    this.pid = pid;
  }

  screen() {
    return this.#tmux("capture-pane", "-p", "-J", "-t", this.#id);
  }

  /** Pastes, since a host takes some keys for shortcuts: `?` in Gemini, for one. */
  type(text) {
    return this.#tmux("send-keys", "-t", this.#id, "-l", `\x1b[200~${text}\x1b[201~`);
  }

  /** `key` is one of tmux's names, such as `Enter`, `Escape` or `C-c`. */
  press(key) {
    return this.#tmux("send-keys", "-t", this.#id, key);
  }

  async hasEnded() {
    return (await this.#tmux("display-message", "-p", "-t", this.#id, "#{pane_dead}")) === "1";
  }
}

/** Starts a tmux server that knows nothing of the user's own. */
export async function startTerminals(socketPath, env) {
  async function tmux(...args) {
    const { stdout } = await run("tmux", ["-u", "-f", "/dev/null", "-S", socketPath, ...args], { env });
    return stdout.trimEnd();
  }
  const options = [
    ["exit-empty", "off"],
    ["remain-on-exit", "on"],
    ["escape-time", "0"],
  ];
  const settings = options.flatMap((option) => ["set-option", "-g", ...option, ";"]);
  const pid = Number(await tmux("start-server", ";", ...settings, "display-message", "-p", "#{pid}"));

  /** The command sees `env` and nothing of tmux, as in a plain terminal. */
  async function open(command, { cwd, env }) {
    const variables = Object.entries(env).map(([name, value]) => `${name}=${value}`);
    const window = ["-d", "-x", "120", "-y", "50", "-c", cwd, "-P", "-F", "#{pane_id} #{pane_pid}"];
    const [id, pid] = (await tmux("new-session", ...window, "env", "-i", ...variables, ...command)).split(" ");
    return new Pane(tmux, id, Number(pid));
  }
  return { pid, open };
}
