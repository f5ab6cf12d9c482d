import { sendEvents, sendJson } from "../models.mjs";

function partOf(role, { text, functionCall, functionResponse }) {
  if (functionCall) return { role, text: `${functionCall.name} ${JSON.stringify(functionCall.args)}` };
  if (!functionResponse) return { role, text: text ?? "" };
  const { output } = functionResponse.response;
  return { role: "tool", text: typeof output === "string" ? output : JSON.stringify(functionResponse.response) };
}

export function parts({ systemInstruction, contents }) {
  return [{ parts: [], ...systemInstruction, role: "system" }, ...contents].flatMap(({ role, parts }) =>
    parts.map((part) => partOf(role === "model" ? "assistant" : role, part)),
  );
}

export const tools = ({ tools = [] }) =>
  tools.flatMap(({ functionDeclarations = [] }) => functionDeclarations.map(({ name }) => name));

function answer({ path, response }, part) {
  const result = {
    candidates: [{ index: 0, content: { role: "model", parts: [part] }, finishReason: "STOP" }],
    usageMetadata: { promptTokenCount: 1, candidatesTokenCount: 1, totalTokenCount: 2 },
  };
  if (path.includes(":streamGenerateContent")) sendEvents(response, [result]);
  else sendJson(response, result);
}

export function say(request, text) {
  answer(request, { text });
}

export function use(request, name, args) {
  answer(request, { functionCall: { name, args } });
}
