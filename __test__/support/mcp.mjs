import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { expect } from "vitest";
import { eventually } from "./assertions.mjs";
import { test as base, EXECUTABLE } from "./sandbox.mjs";

/** The official client, as a host uses it. Every call checks what all results have in common. */
class Host extends Client {
  notifications = [];
  fallbackNotificationHandler = async (notification) => void this.notifications.push(notification);
  closed = new Promise((resolve) => {
    this.onclose = resolve;
  });

  async #call(name, args, options, isError) {
    const result = await this.callTool({ name, arguments: args }, undefined, options);
    expect(result.isError ?? false, JSON.stringify(result)).toBe(isError);
    expect(result.content.map(({ text }) => JSON.parse(text))).toEqual([result.structuredContent]);
    expect(result.structuredContent.unread).toEqual(expect.any(Number));
    return result.structuredContent;
  }

  call(name, args, options) {
    return this.#call(name, args, options, false);
  }

  /** The error of a call that must fail. */
  async failure(name, args) {
    const { error } = await this.#call(name, args, undefined, true);
    expect(error).toEqual({ code: expect.any(String), message: expect.any(String) });
    return error;
  }

  async takeTexts(args) {
    return (await this.call("inbox", args)).messages.map(({ text }) => text);
  }

  awaitUnread(count) {
    return eventually(async () => expect((await this.call("list")).unread).toBe(count));
  }

  kill() {
    process.kill(this.transport.pid, "SIGKILL");
    return this.closed;
  }
}

export async function startServer(sandbox, args, options = {}) {
  const { command = EXECUTABLE, env = sandbox.env, cwd = sandbox.home, clientName = "test-host" } = options;
  const host = new Host({ name: clientName, version: "1.0.0" });
  sandbox.defer(() => host.close());
  await host.connect(new StdioClientTransport({ command, args, env, cwd }));
  return host;
}

/** Gives a started hook its event, and waits for its end. */
export function fire(hook, event) {
  hook.stdin.on("error", () => {}).end(typeof event === "string" ? event : JSON.stringify(event));
  return hook.exited;
}

/** `test` with `serve(name)`, which starts a server and waits until it holds the name, and one such `claude`. */
export const test = base.extend({
  serve: ({ sandbox, broker: _ }, use) =>
    use(async (name, ...flags) => {
      const host = await startServer(sandbox, ["mcp", "--as", name, ...flags]);
      await eventually(() => host.call("list"));
      return host;
    }),
  claude: async ({ serve }, use) => use(await serve("claude")),
});
