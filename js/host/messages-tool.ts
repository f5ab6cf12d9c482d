// The tool with which a model asks after its messages, cancels them, and dismisses asks.
import type { MessageStatus } from "../../index";
import type { IntercomClient } from "../client";
import type { HostTool } from "./api";
import type { Arrival } from "./modules";
import { result } from "./text";

/** How many of the session's latest messages `status` lists. */
const LISTED = 10;
const PREVIEW_LENGTH = 60;

interface Input {
  action: string;
  id?: string;
}

export class MessagesTool {
  /** The start of each text, by message id. */
  readonly #sent = new Map<string, string>();
  #tracker: Arrival["tracker"];

  constructor(private readonly client: () => IntercomClient) {}

  noteSent(id: string, text: string): void {
    this.#sent.set(id, text.slice(0, PREVIEW_LENGTH));
    for (const oldest of [...this.#sent.keys()].slice(0, -LISTED)) this.#sent.delete(oldest);
  }

  noteReceived({ tracker }: Arrival): void {
    this.#tracker = tracker;
  }

  definition(): HostTool<Input> {
    return {
      name: "intercom_messages",
      label: "Intercom messages",
      description:
        "Follows up on intercom messages. status: whether a message you sent was read; without an id, your latest " +
        "messages and their ids. cancel: takes an unread message back. dismiss: declines an ask sent to you; " +
        "without an id, the one that a reply would answer.",
      parameters: {
        type: "object",
        properties: { action: { type: "string", enum: ["status", "cancel", "dismiss"] }, id: { type: "string" } },
        required: ["action"],
      },
      execute: async (_callId, input) => result(await this.#run(input)),
    };
  }

  async #run({ action, id }: Input): Promise<string> {
    const client = this.client();
    if (action === "dismiss") return this.#dismiss(client, id?.trim());
    if (action === "status") return id ? line(await client.status(id)) : this.#list(client);
    if (action !== "cancel") throw new Error("action must be status, cancel or dismiss");
    if (!id) throw new Error("cancel needs the message's id, which status lists");
    const status = await client.cancel(id);
    return `${status.cancelled ? "Cancelled" : "Not cancelled"}. ${line(status)}`;
  }

  async #list(client: IntercomClient): Promise<string> {
    const lines = [...this.#sent].map(async ([id, preview]) => {
      const status = await client.status(id).then(line, (error: Error) => `${id}: ${error.message}`);
      return `${status} ${JSON.stringify(preview)}`;
    });
    return (await Promise.all(lines)).join("\n") || "This session has sent no message.";
  }

  /** A sender that still waits is told. */
  async #dismiss(client: IntercomClient, id: string | undefined): Promise<string> {
    const tracker = this.#tracker;
    if (!tracker) throw new Error("No ask has come to this session");
    const messageId = id || tracker.resolveReplyTarget({}).message.id;
    const open = tracker.listPending().find(({ message }) => message.id === messageId);
    if (open) {
      const reason = "The recipient dismissed the ask";
      await client.reply(open.from, open.message, { text: reason, replyError: reason });
    } else if (id) {
      await client.status(id);
    }
    tracker.markReplied(messageId);
    return open ? "Dismissed. Its sender was told." : "Dismissed. Nobody was waiting for an answer.";
  }
}

/** For pi, whose own tool can cancel. */
export function statusTool(statusOf: (id: string) => Promise<MessageStatus>): HostTool<{ id: string }> {
  return {
    name: "intercom_message_status",
    label: "Intercom message status",
    description: "Says whether an intercom message that you sent was read, and if not, why.",
    parameters: { type: "object", properties: { id: { type: "string" } }, required: ["id"] },
    execute: async (_callId, { id }) => result(line(await statusOf(id))),
  };
}

function line({ id, to, state, reason, recipients }: MessageStatus): string {
  if (recipients) return `${id}: ${recipients.map((one) => `${one.to.name ?? one.to.id} ${one.state}`).join(", ")}`;
  return `${id} to ${to.name ?? to.id}: ${state}${reason ? ` (${reason})` : ""}`;
}
