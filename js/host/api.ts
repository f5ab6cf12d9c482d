// What the companion uses of the extension API that Atomic and pi share.
import type { Message } from "../../index";

export interface HostContext {
  cwd: string;
  hasUI: boolean;
  isIdle(): boolean;
  /** Atomic sets these for a subagent and for a workflow's stage. */
  subagentPolicy?: unknown;
  orchestrationContext?: unknown;
}

/** An entry of the conversation. */
export interface HostMessage {
  role: string;
  customType?: string;
  content?: unknown;
  timestamp?: number;
  details?: { message?: Message; messageIds?: string[] };
}

export interface ToolResult {
  content: { type: "text"; text: string }[];
  details: object;
}

/** The result of any tool, before the model gets it. */
export interface ToolOutcome {
  toolName: string;
  content: ToolResult["content"];
  details?: { messageId?: string; delivered?: boolean; reason?: string };
  isError?: boolean;
}

export interface ToolCall {
  toolName: string;
  input: { path?: unknown; input?: unknown };
}

export interface HostTool<Input> {
  name: string;
  label: string;
  description: string;
  parameters: object;
  execute(
    callId: string,
    input: Input,
    signal: AbortSignal | undefined,
    onUpdate: unknown,
    context: HostContext,
  ): Promise<ToolResult>;
}

type Handler<Event, Result> = (event: Event, context: HostContext) => Result | Promise<Result>;

export interface HostApi {
  on(name: "context", handler: Handler<{ messages: HostMessage[] }, { messages: HostMessage[] } | undefined>): void;
  on(name: "message_end", handler: Handler<{ message: HostMessage }, { message: HostMessage } | undefined>): void;
  on(name: "tool_result", handler: Handler<ToolOutcome, Pick<ToolOutcome, "content" | "isError"> | undefined>): void;
  on(name: "tool_call", handler: Handler<ToolCall, { block: true; reason: string } | undefined>): void;
  on(name: string, handler: Handler<unknown, void>): void;
  events: { emit(name: string, payload: unknown): void };
  registerTool<Input>(tool: HostTool<Input>): void;
  sendMessage(
    message: Pick<HostMessage, "customType" | "content" | "details"> & { display: true },
    options: { deliverAs: "steer"; triggerTurn: boolean },
  ): unknown;
}
