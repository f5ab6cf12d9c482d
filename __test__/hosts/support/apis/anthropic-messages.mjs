import { randomUUID } from "node:crypto";
import { sendEvents, sendJson } from "../models.mjs";

const blocksOf = (content = []) => (typeof content === "string" ? [{ type: "text", text: content }] : content);
const newId = (prefix) => `${prefix}_${randomUUID().replaceAll("-", "")}`;

function partsOfBlock(role, block) {
  if (block.type === "tool_use") return [{ role, text: `${block.name} ${JSON.stringify(block.input)}` }];
  if (block.type === "tool_result") return blocksOf(block.content).flatMap((inner) => partsOfBlock("tool", inner));
  return [{ role, text: block.text ?? JSON.stringify(block) }];
}

export function parts({ system, messages }) {
  return [{ role: "system", content: system }, ...messages].flatMap(({ role, content }) =>
    blocksOf(content).flatMap((block) => partsOfBlock(role, block)),
  );
}

export const tools = ({ tools = [] }) => tools.map(({ name }) => name);

function answer({ body, response }, block, stop_reason) {
  const usage = { input_tokens: 1, output_tokens: 1 };
  const message = { id: newId("msg"), type: "message", role: "assistant", model: body.model, content: [], usage };
  if (!body.stream) return sendJson(response, { ...message, content: [block], stop_reason });
  const [empty, delta] =
    block.type === "text"
      ? [{ text: "" }, { type: "text_delta", text: block.text }]
      : [{ input: {} }, { type: "input_json_delta", partial_json: JSON.stringify(block.input) }];
  sendEvents(response, [
    { type: "message_start", message },
    { type: "content_block_start", index: 0, content_block: { ...block, ...empty } },
    { type: "content_block_delta", index: 0, delta },
    { type: "content_block_stop", index: 0 },
    { type: "message_delta", delta: { stop_reason }, usage },
    { type: "message_stop" },
  ]);
}

export function say(request, text) {
  answer(request, { type: "text", text }, "end_turn");
}

export function use(request, name, input) {
  answer(request, { type: "tool_use", id: newId("toolu"), name, input }, "tool_use");
}
