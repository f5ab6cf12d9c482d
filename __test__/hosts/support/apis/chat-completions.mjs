import { randomUUID } from "node:crypto";
import { sendEvents } from "../models.mjs";

export function parts({ messages }) {
  return messages.flatMap(({ role, content, tool_calls = [] }) => {
    const texts = Array.isArray(content) ? content.map(({ text }) => text) : [content];
    const calls = tool_calls.map((call) => `${call.function.name} ${call.function.arguments}`);
    return [...texts, ...calls].filter(Boolean).map((text) => ({ role, text }));
  });
}

export const tools = ({ tools = [] }) => tools.map((tool) => tool.function.name);

function answer({ response }, delta, finish_reason) {
  const id = randomUUID();
  const choices = [{ delta: { role: "assistant", ...delta } }, { delta: {}, finish_reason }];
  sendEvents(response, [...choices.map((choice) => ({ id, choices: [{ index: 0, ...choice }] })), "[DONE]"]);
}

export function say(request, content) {
  answer(request, { content }, "stop");
}

export function use(request, name, args) {
  const call = { index: 0, id: randomUUID(), type: "function", function: { name, arguments: JSON.stringify(args) } };
  answer(request, { tool_calls: [call] }, "tool_calls");
}
