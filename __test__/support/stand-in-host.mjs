// A host and its intercom extension in this process. They do with a message what Atomic's do, and no more.
import { EventEmitter } from "node:events";
import { InboundIdleQueue, IntercomClient } from "intercom-native";
import { registration } from "./records.mjs";

const modules = IntercomClient[Symbol.for("intercom-native.host")];
export const STOCK_REFUSAL = "This agent is running in non-interactive mode and cannot respond.";

export async function startStandIn(sandbox, name, { hasUI = true, hasCompanion = true } = {}) {
  const handlers = new Map();
  const conversation = [];
  let isBusy = false;
  const context = { hasUI, isIdle: () => !isBusy };
  const fire = (event, fields) => handlers.get(event)?.(fields, context);
  const tools = new Map();
  const host = {
    on: (event, handler) => handlers.set(event, handler),
    events: new EventEmitter(),
    registerTool: (tool) => tools.set(tool.name, tool),
    sendMessage: (entry) => conversation.push(entry),
  };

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
    useTool: async (input) => (await tools.get("intercom_messages").execute("call", input)).content[0].text,
  };
}
