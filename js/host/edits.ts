// The guard that keeps a model's edits off the files that another session has claimed.
import { fileURLToPath } from "node:url";
import type { IntercomClient } from "../client";
import type { HostApi, ToolCall } from "./api";

const EDITING_TOOLS = ["edit", "write"];
/** How long an edit is held up by a broker that does not answer. */
const BROKER_WAIT_MS = 2000;

/** Atomic's `edit` takes a patch, in which each file's part starts with the line `[PATH#TAG]`. */
const PATCH_HEADING = /^\uFEFF?\[(.+)#[\da-f]{4}\s*\]\s*$/gim;
/** It also accepts `[*** Update File: PATH#TAG]` and the like. */
const HEADING_PREFIX = /^[*\s]*((update|add|delete|move)[^a-z\d]*(file|to)?[^a-z\d]*:)?[*\s]*/i;

/** Without an answer from the broker, the edit goes ahead. */
export function guardEdits(host: HostApi, connect: () => IntercomClient | Promise<IntercomClient> | undefined): void {
  host.on("tool_call", async (call, { cwd }) => {
    if (!EDITING_TOOLS.includes(call.toolName)) return undefined;
    const check = async (): Promise<void> => {
      const client = await connect();
      // One by one, so that neither their number nor one bad path keeps the others from being checked.
      const checks = editedFiles(call).map(async (file) => client?.checkClaims(toPath(file), { cwd }));
      await Promise.all(checks.map((checked) => checked.catch(throwIfClaimed)));
    };
    const patience = new Promise((resolve) => setTimeout(resolve, BROKER_WAIT_MS).unref());
    try {
      await Promise.race([check().catch(throwIfClaimed), patience]);
      return undefined;
    } catch (error) {
      return { block: true, reason: `${(error as Error).message}. Ask them, or claim it with waitSeconds.` };
    }
  });
}

function throwIfClaimed(error: { code?: string }): void {
  if (error.code === "CLAIMED") throw error;
}

/** As the model wrote them. */
function editedFiles({ input: { path, input: patch } }: ToolCall): string[] {
  if (typeof path === "string") return [path];
  if (typeof patch !== "string") return [];
  const unquote = (text: string): string => text.trim().replace(/^(["'])(.*)\1$/, "$2");
  return [...patch.matchAll(PATCH_HEADING)].map(([, file = ""]) => unquote(unquote(file).replace(HEADING_PREFIX, "")));
}

/** The hosts' tools drop the `@` with which users mention a file, and take a file's URL too. */
function toPath(file: string): string {
  const path = file.replace(/^@/, "");
  return path.startsWith("file://") ? fileURLToPath(path) : path;
}
