// Tells a model that the session to which it has sent cannot read that now.
import type { MessageStatus } from "../../index";
import type { HostApi } from "./api";

export function addSendNotes(host: HostApi, statusOf: (id: string) => Promise<MessageStatus> | undefined): void {
  host.on("tool_result", async ({ toolName, content, details }) => {
    if (toolName !== "intercom" || !details?.delivered || !details.messageId) return undefined;
    const status = await statusOf(details.messageId)?.catch(() => undefined);
    return status?.note ? { content: [...content, { type: "text", text: status.note }] } : undefined;
  });
}
