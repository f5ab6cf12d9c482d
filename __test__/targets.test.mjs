import { resolveSessionTarget, resolveSessionTargetId, sessionTargetFailureReason } from "intercom-native";
import { describe, expect, test } from "vitest";
import { expectSameObjects, failure } from "./support/assertions.mjs";
import { session } from "./support/records.mjs";

const sessions = [
  session("aa11", "Planner"),
  session("aa22", undefined),
  session("bb11", "twin"),
  session("bb22", " TWIN "),
  session("cc11", "aa11"),
  session("dd11", "cc"),
  session("ee11", "ΟΔΟΣ"),
  session("ff11", "\ud83d"),
  session("gg11", " padded "),
  session("hh11", ""),
  session("ii11", "Cafe\u0301"),
  session("jj11", "na\u00efve"),
];
const withId = (id) => sessions.find((each) => each.id === id);
const EXACT = { idPrefixes: false };

describe("resolveSessionTarget", () => {
  test.for([
    ["an id, ahead of a name", " aa11 ", "aa11"],
    ["a name in any case", "pLANNER", "aa11"],
    ["a name, ahead of a prefix", "cc", "dd11"],
    ["a name with a final sigma", "οδος", "ee11"],
    ["a name with an unpaired surrogate", "\ud83d", "ff11"],
    ["a decomposed name by its composed form", "caf\u00e9", "ii11"],
    ["a composed name by its decomposed form", "NAI\u0308VE", "jj11"],
    ["a name with outer white space", "padded", "gg11"],
  ])("finds %s, with or without prefixes", ([, target, id]) => {
    for (const options of [undefined, EXACT]) {
      const resolution = resolveSessionTarget(sessions, target, options);
      expect(resolution.kind).toBe("resolved");
      expect(resolution.session).toBe(withId(id));
    }
  });

  test("finds an id prefix unless they are turned off", () => {
    expect(resolveSessionTarget(sessions, "aa2").session).toBe(withId("aa22"));
    for (const target of ["aa2", "aa"]) {
      expect(resolveSessionTarget(sessions, target, EXACT)).toStrictEqual({ kind: "not_found" });
    }
  });

  test.for(["nobody", "Plan", "AA2", "\ud83e", "", " "])("does not find %j", (target) => {
    const resolution = resolveSessionTarget(sessions, target);
    expect(resolution).toStrictEqual({ kind: "not_found" });
    expect(sessionTargetFailureReason(target, resolution)).toBe("Session not found");
  });

  test.for([
    [
      " Twin",
      "ambiguous_name",
      ["bb11", "bb22"],
      'Multiple sessions named " Twin" are connected. Use the session ID instead.',
    ],
    [
      "aa ",
      "ambiguous_prefix",
      ["aa11", "aa22"],
      'Ambiguous session ID prefix "aa " matches: Planner (aa11), Unnamed session (aa22). Use a longer ID or an exact session name.',
    ],
  ])("reports %j as %s", ([target, kind, ids, reason]) => {
    const resolution = resolveSessionTarget(sessions, target);
    expect(resolution.kind).toBe(kind);
    expectSameObjects(resolution.matches, ids.map(withId));
    expect(sessionTargetFailureReason(target, resolution)).toBe(reason);
  });
});

describe("resolveSessionTargetId", () => {
  const client = { listSessions: async () => sessions };

  test.for([
    ["planner", undefined, "aa11"],
    ["aa2", undefined, "aa22"],
    ["aa2", EXACT, null],
    ["nobody", undefined, null],
  ])("%j with options %j is %j", async ([target, options, id]) => {
    expect(await resolveSessionTargetId(client, target, options)).toBe(id);
  });

  test("rejects an ambiguous target", async () => {
    expect(await failure(resolveSessionTargetId(client, "twin"))).toMatch(/^Multiple sessions named "twin"/);
  });

  test("passes on the client's error", async () => {
    const error = new Error("Not connected");
    await expect(resolveSessionTargetId({ listSessions: () => Promise.reject(error) }, "a")).rejects.toBe(error);
  });
});
