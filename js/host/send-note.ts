// Tells a model that the session to which it has sent cannot read that now.
import type { MessageStatus } from "../../index";
import type { HostApi } from "./api";

const ON_ITS_WAY: MessageStatus["state"][] = ["held", "delivered", "read", "answered"];

export function addSendNotes(host: HostApi, statusOf: (id: string) => Promise<MessageStatus> | undefined): void {
  host.on("tool_result", async ({ toolName, content, details }) => {
    if (toolName !== "intercom" || !details?.messageId) return undefined;
    const status = await statusOf(details.messageId)?.catch(() => undefined);
    if (!status) return undefined;
    if (details.delivered) {
      return status.note ? { content: [...content, { type: "text", text: status.note }] } : undefined;
    }
    // Atomic says that held mail "was not delivered", which invites a second try. Mail for the human is always held.
    if (!details.reason || !ON_ITS_WAY.includes(status.state)) return undefined;
    return { content: [{ type: "text", text: `Message accepted. ${details.reason}` }], isError: false };
  });
}
