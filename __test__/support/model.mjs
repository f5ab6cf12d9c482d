import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { expect, vi } from "vitest";

const textOf = ({ content }) =>
  typeof content === "string" ? content : (content ?? []).map(({ text }) => text).join("");

/** One call of a model. It stays open, and its host busy, until the test answers it. */
class Call {
  constructor({ messages, tools = [] }, response) {
    const lastTurn = messages.findLastIndex(({ role }) => ["assistant", "system", "developer"].includes(role));
    /** What the model has not seen before. */
    this.news = messages
      .slice(lastTurn + 1)
      .map(textOf)
      .join("\n");
    /** The whole conversation, without the host's instructions. */
    this.text = messages
      .filter(({ role }) => role !== "system")
      .map(textOf)
      .join("\n");
    this.tools = tools.map((tool) => tool.function.name);
    this.response = response;
  }

  say(content = "done") {
    this.#answer({ content }, "stop");
  }

  use(name, args) {
    const call = { index: 0, id: randomUUID(), type: "function", function: { name, arguments: JSON.stringify(args) } };
    this.#answer({ tool_calls: [call] }, "tool_calls");
  }

  #answer(delta, reason) {
    const choices = [{ delta: { role: "assistant", ...delta } }, { delta: {}, finish_reason: reason }];
    const events = choices.map((choice) => JSON.stringify({ id: "test", choices: [{ index: 0, ...choice }] }));
    this.response.writeHead(200, { "content-type": "text/event-stream" });
    this.response.end([...events, "[DONE]"].map((event) => `data: ${event}\n\n`).join(""));
  }
}

/** A server for OpenAI's chat API on loopback. `calls(model)` are that model's calls that no test has taken yet. */
export async function startModels(sandbox) {
  const waiting = new Map();
  const calls = (model) => waiting.get(model) ?? waiting.set(model, []).get(model);
  const server = createServer(async (request, response) => {
    const body = await json(request);
    calls(body.model).push(new Call(body, response));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  sandbox.defer(() => server.close().closeAllConnections());

  async function next(model) {
    await vi.waitFor(() => expect(calls(model), "a model call").not.toEqual([]), { interval: 10, timeout: 120_000 });
    return calls(model).shift();
  }
  return { url: `http://127.0.0.1:${server.address().port}/v1`, calls, next };
}
