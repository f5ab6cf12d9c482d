import { DEFAULT_GROUP, normalizeGroup, resolveHomeGroup, validateRuntimeGroup } from "intercom-native";
import { expect, test, vi } from "vitest";
import { thrown } from "./support/assertions.mjs";

test("the default group is called default", () => {
  expect(DEFAULT_GROUP).toBe("default");
});

test.for([
  [" Red team\n", "Red team"],
  ["\ufeffred\u00a0", "red"],
  ["\u0085red", "\u0085red"],
  ["\ud83d", "\ud83d"],
  ["Cafe\u0301", "Caf\u00e9"],
  [" default ", "default"],
  ["automatic", "automatic"],
])("%j is the group %j", ([value, group]) => {
  expect([normalizeGroup(value), validateRuntimeGroup(value)]).toEqual([group, group]);
});

test.for(["", " \t", undefined, null, 7])("%j means the default group but cannot be joined", (value) => {
  expect(normalizeGroup(value)).toBe("default");
  expect(thrown(() => validateRuntimeGroup(value)).message).toBe("A non-empty intercom group name is required");
});

test.for(["auto", "True", "AUTO"])("%s is reserved", (name) => {
  expect(normalizeGroup(name)).toBe(name);
  expect(thrown(() => validateRuntimeGroup(` ${name} `)).message).toBe(
    `Intercom group name "${name}" is reserved; choose another name`,
  );
});

test.for([
  [{ policy: " a ", orchestration: "b", atomic: "c", pi: "d", config: "e" }, "a"],
  [{ policy: " ", orchestration: "b", atomic: "c", pi: "d", config: "e" }, "b"],
  [{ orchestration: "", atomic: "c", pi: "d", config: "e" }, "c"],
  [{ pi: "d", config: "e" }, "d"],
  [{ atomic: "", pi: "d", config: "e" }, "e"],
  [{ config: " " }, "default"],
])("the home group for %j is %s", ([{ policy, orchestration, atomic, pi, config }, group]) => {
  vi.stubEnv("ATOMIC_INTERCOM_GROUP", atomic);
  vi.stubEnv("PI_INTERCOM_GROUP", pi);
  const context = { subagentPolicy: { intercomGroup: policy }, orchestrationContext: { intercomGroup: orchestration } };
  expect(resolveHomeGroup({ group: config }, context)).toBe(group);
});

test("the home group needs neither a config nor a context", () => {
  vi.stubEnv("ATOMIC_INTERCOM_GROUP", "");
  expect([resolveHomeGroup(undefined), resolveHomeGroup({}, null)]).toEqual(["default", "default"]);
});
