// The calls about pools, claims and waiting for a session. Their rules are Rust's.
import { randomUUID } from "node:crypto";
import type { Claim, ClaimOptions } from "../index";
import { toError } from "./convert";

/** Starts a `TeamCall` of src/wire/frames/team.rs. Relative paths in it start from `cwd`. */
export type TeamCall = <T>(call: { type: string } & Record<string, unknown>, cwd?: string) => Promise<T>;

export async function claim(call: TeamCall, paths: string | readonly string[], options: ClaimOptions): Promise<Claim> {
  const { reason, waitMs, signal, cwd } = options;
  if (signal?.aborted) throw toError({ code: "ABORTED", message: "The claim was given up" });
  const id = randomUUID();
  const giveUp = (): void => void call({ type: "release", id }).catch(() => {});
  signal?.addEventListener("abort", giveUp);
  try {
    const held = await call<Claim>({ type: "claim", id, paths: [paths].flat(), reason, waitMs: wholeMs(waitMs) }, cwd);
    // The grant and the release have crossed.
    if (signal?.aborted) throw toError({ code: "ABORTED", message: "The claim was given up" });
    return held;
  } finally {
    signal?.removeEventListener("abort", giveUp);
  }
}

/** JSON has no Infinity. What is no number is left for Rust to refuse. */
export function wholeMs(time: number | undefined): number | undefined {
  return typeof time === "number" ? Math.min(Math.ceil(time), Number.MAX_SAFE_INTEGER) : time;
}

/** The broker goes on waiting until its time is up, which has no effect on anything else. */
export function untilAborted<T>(wait: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(toError({ code: "ABORTED", message: "The wait was given up" }));
    wait.then(resolve, reject).finally(() => signal?.removeEventListener("abort", abort));
    if (signal?.aborted) abort();
    signal?.addEventListener("abort", abort);
  });
}
