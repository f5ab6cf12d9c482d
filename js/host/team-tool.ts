// The tool with which a model asks everyone, joins a pool and claims files.
import type { Claim, RecipientReply } from "../../index";
import type { IntercomClient } from "../client";
import type { HostContext, HostTool } from "./api";
import { result } from "./text";

const ACTIONS = {
  claim: "reserves paths or globs, so that others cannot edit them; waitSeconds waits for a holder",
  release: "ends your claims, or the one with this id",
  claims: "lists all claims",
  wait: "waits until the session or pool with this name is idle",
  ask_all: "asks everyone text, and waits for all replies",
  join_pool: "takes jobs sent to this name whenever your turn has ended; no name leaves",
};
type Action = keyof typeof ACTIONS;

/** pi's session is not our client, so nothing can be sent or taken in its name. */
export const PI_ACTIONS: Action[] = ["claim", "release", "claims", "wait"];

interface Input {
  action: Action;
  paths?: string[];
  reason?: string;
  id?: string;
  name?: string;
  text?: string;
  waitSeconds?: number;
}

type Connect = () => IntercomClient | Promise<IntercomClient>;

export function teamTool(connect: Connect, actions = Object.keys(ACTIONS) as Action[]): HostTool<Input> {
  const text = { type: "string" };
  return {
    name: "intercom_team",
    label: "Intercom team",
    description:
      `Works with other agents. ${actions.map((action) => `${action}: ${ACTIONS[action]}.`).join(" ")} ` +
      'With the intercom tool, you can send to "*" (everyone), and send to or ask "human" (the person) or a pool.',
    parameters: {
      type: "object",
      properties: {
        action: { type: "string", enum: actions },
        paths: { type: "array", items: text },
        reason: text,
        id: text,
        name: text,
        text,
        waitSeconds: { type: "number" },
      },
      required: ["action"],
    },
    execute: async (_callId, input, signal, _onUpdate, context) => {
      if (!actions.includes(input.action)) throw new Error(`action must be one of ${actions.join(", ")}`);
      return result(await run(await connect(), input, signal, context));
    },
  };
}

async function run(
  client: IntercomClient,
  { action, paths = [], reason, id, name, text = "", waitSeconds }: Input,
  signal: AbortSignal | undefined,
  { cwd }: HostContext,
): Promise<string> {
  if (waitSeconds !== undefined && waitSeconds < 0) throw new Error("waitSeconds cannot be negative");
  const waitMs = waitSeconds === undefined ? undefined : waitSeconds * 1000;
  switch (action) {
    case "claim":
      return `Claimed. ${claimLine(await client.claim(paths, { reason, waitMs, signal, cwd }))}`;
    case "release":
      return `Released ${(await client.release(id?.trim() || undefined)).length} of your claims.`;
    case "claims":
      return (await client.claims()).map(claimLine).join("\n") || "No file is claimed.";
    case "wait":
      await client.waitFor(name ?? "", { idle: true, timeoutMs: waitMs, signal });
      return "It is idle.";
    case "ask_all":
      if (!text) throw new Error("ask_all needs a text");
      return (await client.askAll({ text, timeoutMs: waitMs, signal, blocking: true })).map(replyLine).join("\n");
    case "join_pool":
      await (name ? client.joinPool(name) : client.leavePool());
      return name ? "Joined. End your turn: a job wakes you. Reply to it when it is done." : "You are in no pool now.";
  }
}

function claimLine({ id, holder, paths, reason }: Claim): string {
  return JSON.stringify({ id, holder: holder.name ?? holder.id, paths, reason });
}

/** As JSON, so that no reply can pass for another's. */
function replyLine({ id, name, reply, reason }: RecipientReply): string {
  const error = reason ?? reply?.replyError;
  return JSON.stringify(error ? { from: name ?? id, error } : { from: name ?? id, ...reply?.content });
}
