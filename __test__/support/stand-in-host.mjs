// A host and its intercom extension in this process. They do with a message what Atomic's do, and no more.
import { EventEmitter } from "node:events";
import { InboundIdleQueue, IntercomClient } from "intercom-native";
import { registration } from "./records.mjs";

const modules = IntercomClient[Symbol.for("intercom-native.host")];
export const STOCK_REFUSAL = "This agent is running in non-interactive mode and cannot respond.";

/** What a host offers an extension. `fields` are added to the context of its handlers and tools. */
function extensionApi(sandbox, fields) {
  const handlers = new Map();
  const tools = new Map();
  const conversation = [];
  const context = { cwd: sandbox.home, ...fields };
  const fire = (event, fields) => handlers.get(event)?.(fields, context);
  const useTool = async (name, input, signal) =>
    (await tools.get(name).execute("call", input, signal, undefined, context)).content[0].text;
  return {
    host: {
      on: (event, handler) => handlers.set(event, handler),
      events: new EventEmitter(),
      registerTool: (tool) => tools.set(tool.name, tool),
      sendMessage: (entry) => conversation.push(entry),
    },
    conversation,
    fire,
    useTool: (input) => useTool("intercom_messages", input),
    useTeamTool: (input, signal) => useTool("intercom_team", input, signal),
    /** Why the host is told not to run this tool, if it is. */
    refusalOf: async (toolName, input) => (await fire("tool_call", { toolName, input }))?.reason,
  };
}

/** The companion in a subagent of Atomic. */
export async function startSubagent(sandbox) {
  const api = extensionApi(sandbox, { subagentPolicy: {} });
  modules.atomic(api.host);
  await api.fire("resources_discover");
  return api;
}

/** The companion in pi, beside a session that is registered with this id. */
export function accompanyPi(sandbox, sessionId) {
  const api = extensionApi(sandbox);
  modules.pi(api.host, { agentDir: sandbox.agentDir });
  process.env.PI_INTERCOM_SESSION_ID = sessionId;
  api.fire("resources_discover");
  delete process.env.PI_INTERCOM_SESSION_ID;
  sandbox.defer(() => api.fire("session_shutdown"));
  return api;
}

export async function startStandIn(sandbox, name, { hasUI = true, hasCompanion = true } = {}) {
  let isBusy = false;
  const { host, conversation, fire, ...tools } = extensionApi(sandbox, { hasUI, isIdle: () => !isBusy });

  const client = new modules.IntercomClient();
  const tracker = new modules.ReplyTracker();
  const queue = new InboundIdleQueue();
  const show = ({ message }) =>
    conversation.push({ customType: "intercom_message", content: message.content.text, details: { message } });
  client.on("message", (from, message) => {
    const turn = tracker.recordIncomingMessage(from, message);
    if (!isBusy) {
      tracker.queueTurnContext(turn);
      show({ message });
    } else if (hasUI) queue.enqueue({ from, message, bodyText: message.content.text });
    else void client.send(from.id, { text: STOCK_REFUSAL, replyTo: message.id });
  });
  let connected;
  const connect = () => {
    sandbox.enter();
    connected ??= client.connect(registration(name));
    return connected;
  };
  sandbox.defer(() => client.disconnect());
  sandbox.defer(() => fire("session_shutdown"));
  host.events.on("subagent:supervisor-authorization", (request) => {
    request.completion = connect().then(() => client.authorizeSupervisorChild(request.childName));
  });
  if (hasCompanion) modules.atomic(host);
  await fire("resources_discover");
  await connect();
  await client.listSessions();

  return {
    client,
    fire,
    startTurn() {
      isBusy = true;
      fire("agent_start");
    },
    endTurn() {
      isBusy = false;
      fire("agent_end");
      queue.drain().forEach(show);
    },
    /** All that the model is shown in its next call. */
    callModel() {
      const messages = fire("context", { messages: conversation })?.messages ?? conversation;
      return messages.map(({ content }) => content).join("\n");
    },
    ...tools,
  };
}
