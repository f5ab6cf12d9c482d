import { isDeepStrictEqual } from "node:util";

/** A model has seen all up to its own last words, and also a request that was interrupted before it answered. */
function countSeen(parts, earlier) {
  const answered = parts.findLastIndex(({ role }) => role === "assistant") + 1;
  const continues = parts.length > earlier.length && isDeepStrictEqual(parts.slice(0, earlier.length), earlier);
  return Math.max(answered, continues ? earlier.length : 0);
}

/** One request to a model. It stays open, and its host busy, until the test answers it. */
export class Call {
  #host;
  #request;

  constructor(host, request, previous) {
    this.#host = host;
    this.#request = request;
    /** When the request arrived, in milliseconds since the epoch. */
    this.at = request.at;
    /** The whole request as `{role, text}`. A tool call is an assistant part, and its result has the role `tool`. */
    this.parts = host.api.parts(request.body);
    /** What the model has not seen before. */
    this.news = this.parts.slice(countSeen(this.parts, previous?.parts ?? []));
    this.text = this.news.map(({ text }) => text).join("\n");
    this.tools = host.api.tools(request.body);
  }

  /** The request as the host sent it. */
  get body() {
    return this.#request.body;
  }

  get headers() {
    return this.#request.headers;
  }

  say(text = "done") {
    this.#host.api.say(this.#request, text);
  }

  use(name, args = {}) {
    this.#host.api.use(this.#request, name, args);
  }

  /** Calls a tool of the MCP server `intercom`, under whatever name the host offers it. */
  useIntercom(tool, args = {}) {
    if (this.#host.intercom) return this.use(...this.#host.intercom(tool, args, this));
    const name = this.tools.find((name) => new RegExp(`intercom[_.]+${tool}$`).test(name));
    if (!name) throw new Error(`No tool "${tool}" of intercom is among: ${this.tools.join(", ")}`);
    this.use(name, args);
  }

  /** Every host runs `sleep` and `echo` without asking. */
  runShell(command) {
    this.use(...this.#host.shell(command));
  }

  /** Makes the host ask its user. Enter allows the call, and Escape refuses it. */
  needPermission() {
    this.use(...this.#host.guardedShell("touch needs-permission"));
  }

  /** Writes a file in the project, with no question asked. */
  editFile(path, text) {
    this.use(...this.#host.write(path, text, this.#request.project));
  }

  /** Replaces one line of such a file, with the host's tool for that. */
  replaceInFile(path, before, after) {
    this.use(...this.#host.replace(path, before, after, this.#request.project));
  }
}
