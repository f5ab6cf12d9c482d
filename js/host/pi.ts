// The companion in pi. pi's extension hands each message to the host at once, so this asks the broker at the last
// moment whether the model may have it.
import { type CompanionClient, connectCompanion } from "../client";
import type { HostApi, HostMessage } from "./api";
import { guardEdits } from "./edits";
import { statusTool } from "./messages-tool";
import { addSendNotes } from "./send-note";
import { PI_ACTIONS, teamTool } from "./team-tool";
import { messageIn, withNotes } from "./text";

const SESSION_ID = "PI_INTERCOM_SESSION_ID";

export function accompanyPi(host: HostApi, { agentDir }: { agentDir: string }): void {
  // The extension sets the variable when its session starts. What it holds before that is a parent's.
  const inherited = process.env[SESSION_ID];
  let session: SessionCompanion | undefined;

  host.on("resources_discover", () => {
    const id = process.env[SESSION_ID];
    if (session || !id || id === inherited) return;
    const opened = new SessionCompanion(id, agentDir);
    host.registerTool(statusTool(async (id) => (await opened.connect()).client.status(id)));
    host.registerTool(teamTool(async () => (await opened.connect()).client, PI_ACTIONS));
    session = opened;
  });
  // Only here can the entry that the host stores be replaced. An entry that starts no turn does not pass this way.
  host.on("message_end", async ({ message }) => {
    const admitted = await session?.admit(message);
    return admitted && admitted !== message ? { message: admitted } : undefined;
  });
  host.on("context", async ({ messages }) => {
    const current = session;
    if (!current) return undefined;
    return { messages: (await Promise.all(messages.map((entry) => current.admit(entry)))).map(withNotes) };
  });
  addSendNotes(host, (id) => session?.connect().then(({ client }) => client.status(id)));
  guardEdits(host, () => session?.connect().then(({ client }) => client));
  host.on("session_shutdown", async () => {
    const closing = session;
    session = undefined;
    await closing?.close();
  });
}

class SessionCompanion {
  #connection: Promise<CompanionClient> | undefined;
  /** Whether the model may have each message, by id. */
  readonly #verdicts = new Map<string, Promise<boolean>>();

  constructor(
    private readonly sessionId: string,
    private readonly agentDir: string,
  ) {
    this.connect().catch(() => {});
  }

  connect(): Promise<CompanionClient> {
    const forget = (): void => {
      this.#connection = undefined;
    };
    if (!this.#connection) {
      this.#connection = connectCompanion(this.sessionId, this.agentDir);
      this.#connection.then(({ client }) => client.once("disconnected", forget), forget);
    }
    return this.#connection;
  }

  /** The entry, or what stands in its place if its message was taken back. */
  async admit(entry: HostMessage): Promise<HostMessage> {
    const id = messageIn(entry)?.id;
    if (id === undefined) return entry;
    if (!this.#verdicts.has(id)) this.#verdicts.set(id, this.#read(id));
    if (await this.#verdicts.get(id)) return entry;
    const content = "[An intercom message was taken back before you read it. There is nothing to do about it.]";
    return { ...entry, customType: "intercom", content, details: {} };
  }

  async close(): Promise<void> {
    await this.#connection?.then(
      ({ client }) => client.disconnect(),
      () => {},
    );
  }

  /** A message that the broker says nothing against is shown. */
  async #read(id: string): Promise<boolean> {
    try {
      const { state } = await (await this.connect()).read(id);
      return state !== "withdrawn" && state !== "expired";
    } catch {
      return true;
    }
  }
}
