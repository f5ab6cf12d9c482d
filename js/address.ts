import type {
  HomeGroupContext,
  SessionInfo,
  SessionListingClient,
  SessionTargetResolution,
  TargetOptions,
} from "../index";
import { addressOf, stringOrNothing, variables } from "./convert";
import { native } from "./native";

export const DEFAULT_GROUP: "default" = native.DEFAULT_GROUP;

export function normalizeGroup(value?: string | null): string {
  return native.normalizeGroup(stringOrNothing(value));
}

export function validateRuntimeGroup(value: unknown): string {
  return native.joinableGroup(stringOrNothing(value));
}

export function resolveHomeGroup(config: { group?: string } | undefined, ctx?: HomeGroupContext | null): string {
  const names = [ctx?.subagentPolicy?.intercomGroup, ctx?.orchestrationContext?.intercomGroup, config?.group];
  return native.homeGroup(variables(), ...names.map(stringOrNothing));
}

export function resolveSessionTarget(
  sessions: readonly SessionInfo[],
  nameOrId: string,
  options?: TargetOptions,
): SessionTargetResolution {
  const { kind, indices } = native.resolveTarget(sessions.map(addressOf), nameOrId, options?.idPrefixes !== false);
  const matches = indices.map((index) => sessions[index] as SessionInfo);
  if (kind === "resolved") return { kind, session: matches[0] as SessionInfo };
  return kind === "not_found" ? { kind } : { kind, matches };
}

export function sessionTargetFailureReason(
  target: string,
  resolution: Exclude<SessionTargetResolution, { kind: "resolved" }>,
): string {
  const matches = "matches" in resolution ? resolution.matches : [];
  return native.targetFailureReason(target, resolution.kind, matches.map(addressOf));
}

export async function resolveSessionTargetId(
  client: SessionListingClient,
  nameOrId: string,
  options?: TargetOptions,
): Promise<string | null> {
  const found = resolveSessionTarget(await client.listSessions(), nameOrId, options);
  if (found.kind === "resolved") return found.session.id;
  if (found.kind === "not_found") return null;
  throw new Error(sessionTargetFailureReason(nameOrId, found));
}
