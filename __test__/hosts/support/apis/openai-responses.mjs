import { randomUUID } from "node:crypto";
import { sendEvents } from "../models.mjs";

const textsOf = (content) =>
  typeof content === "string" ? [content] : content.map((piece) => piece.text ?? JSON.stringify(piece));

function partsOfItem(item) {
  const inRole = (role, content) => textsOf(content).map((text) => ({ role, text }));
  if (item.type?.endsWith("_output")) return inRole("tool", item.output ?? JSON.stringify(item.tools));
  if (item.type?.endsWith("_call")) return inRole("assistant", `${item.name} ${item.arguments ?? item.input}`);
  return item.content ? inRole(item.role ?? "user", item.content) : [];
}

export function parts({ instructions, input }) {
  return [...(instructions ? [{ role: "system", text: instructions }] : []), ...input.flatMap(partsOfItem)];
}

/** A tool in a namespace is named `namespace.tool`. */
export function tools({ tools = [], input }) {
  return [...tools, ...input.flatMap((item) => item.tools ?? [])].flatMap((tool) =>
    tool.type === "namespace" ? tool.tools.map(({ name }) => `${tool.name}.${name}`) : [tool.name ?? tool.type],
  );
}

function answer({ response }, item) {
  const id = `resp_${randomUUID()}`;
  const usage = { input_tokens: 1, output_tokens: 1, total_tokens: 2 };
  sendEvents(response, [
    { type: "response.created", response: { id } },
    { type: "response.output_item.done", output_index: 0, item },
    { type: "response.completed", response: { id, usage } },
  ]);
}

export function say(request, text) {
  const content = [{ type: "output_text", text }];
  answer(request, { type: "message", id: `msg_${randomUUID()}`, role: "assistant", content });
}

/** A string for `args` is the input of a free-form tool. */
export function use(request, fullName, args) {
  const [name, namespace] = fullName.split(".").reverse();
  const input =
    typeof args === "string"
      ? { type: "custom_tool_call", input: args }
      : { type: "function_call", arguments: JSON.stringify(args) };
  answer(request, { call_id: `call_${randomUUID()}`, name, namespace, ...input });
}
