// What a model is shown of a message, beyond what the host's own extension writes.
import type { Message, SessionInfo } from "../../index";
import { native } from "../native";
import type { HostMessage, ToolResult } from "./api";

/** The message inside an entry that the host's extension has added to the conversation. */
export function messageIn(entry: HostMessage): Message | undefined {
  return entry.customType === "intercom_message" ? entry.details?.message : undefined;
}

/** The entry with its notes in front. They go by the entry's own time, so that every model call sees the same text. */
export function withNotes(entry: HostMessage): HostMessage {
  const message = messageIn(entry);
  if (!message || typeof entry.content !== "string") return entry;
  const notes = notesOn(message, entry.timestamp ?? message.timestamp);
  return notes ? { ...entry, content: `${notes}\n\n${entry.content}` } : entry;
}

/** A message that the companion hands to the model itself. */
export function describe(from: SessionInfo, message: Message): string {
  const { text, attachments = [] } = message.content;
  const reply = `intercom({ action: "reply", to: ${JSON.stringify(from.id)}, message: "..." })`;
  const parts = [
    `**Intercom ${message.expectsReply ? "ask" : "message"} from ${from.name || from.id}** (${from.cwd})`,
    notesOn(message, Date.now()),
    message.expectsReply ? `Answer it with ${reply}` : "",
    text,
    ...attachments.map(({ name, content }) => `Attached: ${name}\n${content}`),
  ];
  return parts.filter(Boolean).join("\n\n");
}

export function result(text: string): ToolResult {
  return { content: [{ type: "text", text }], details: {} };
}

function notesOn(message: Message, now: number): string {
  const age = native.notableAge(message.timestamp, now);
  const notes: string[] = [];
  if (message.priority === "urgent") notes.push("This message is urgent.");
  if (message.priority === "fyi") notes.push("This message is for your information.");
  if (age) notes.push(`It was sent ${age} ago.`);
  if (message.redelivered) notes.push("It is redelivered: an earlier session had it, and may have begun on it.");
  return notes.length > 0 ? `[${notes.join(" ")}]` : "";
}
