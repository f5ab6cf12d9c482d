import { describe, expect } from "vitest";
import { failure, refusal } from "./support/assertions.mjs";
import { test as base } from "./support/sandbox.mjs";

const ownerToken = "owner-token";
const INVALID = "Invalid supervisor authorization";

const test = base.extend({
  boss: async ({ connect }, use) => use(await connect("boss", { ownerToken })),
  grant: async ({ boss }, use) => use(await boss.authorizeSupervisorChild(" child ")),
  child: async ({ connect, grant }, use) => use(await connect("child", { group: "workers", supervisor: grant })),
});

describe("authorizing", () => {
  test("a capability binds the named child to its supervisor", ({ boss, grant, child }) => {
    expect(grant).toStrictEqual({
      capability: expect.stringMatching(/^[0-9a-f-]{36}\.[\w-]{43}$/),
      supervisorSessionId: boss.sessionId,
      childName: "child",
    });
    expect(child.supervisorSessionId).toBe(boss.sessionId);
  });

  test("a blank child name is rejected and keeps the connection", async ({ boss }) => {
    expect(await failure(boss.authorizeSupervisorChild(" \t"))).toBe("Child session name is required");
    expect(await boss.listSessions()).toHaveLength(1);
  });

  test("another name or an unknown capability cannot register", async ({ connect, grant }) => {
    expect(await failure(connect("stranger", { supervisor: grant }))).toBe(INVALID);
    expect(await failure(connect("child", { supervisor: { ...grant, capability: "unknown" } }))).toBe(INVALID);
  });

  test("a capability for * binds to the first name that claims it", async ({ connect, boss }) => {
    const supervisor = await boss.authorizeSupervisorChild("*");
    expect((await connect("first", { supervisor })).supervisorSessionId).toBe(boss.sessionId);
    expect(await failure(connect("second", { supervisor }))).toBe(INVALID);
  });
});

describe("the supervisor channel", () => {
  test("crosses groups, and only a reply crosses back", async ({ boss, child }) => {
    const ask = await child.sendToSupervisor(boss.sessionId, { text: "which?", expectsReply: true });
    expect(await boss.takeMessages()).toMatchObject([
      { from: { id: child.sessionId }, body: { id: ask.id }, channel: "supervisor" },
    ]);
    expect(await boss.send(child.sessionId, { text: "unasked" })).toMatchObject(
      refusal("Target session is in a different intercom group"),
    );
    await boss.send("child", { text: "this one", replyTo: ask.id });
    expect(await child.takeMessages()).toMatchObject([{ body: { replyTo: ask.id }, channel: undefined }]);
  });

  test("is closed to other senders and other targets", async ({ alice, boss, child }) => {
    expect(await alice.sendToSupervisor(boss.sessionId, { text: "hi" })).toMatchObject(
      refusal("Supervisor channel is not authorized", "NOT_AUTHORIZED"),
    );
    expect(await child.sendToSupervisor(alice.sessionId, { text: "hi" })).toMatchObject(
      refusal("Supervisor target does not match the authorized relationship", "NOT_AUTHORIZED"),
    );
  });
});

describe("restoring", () => {
  test("a connected child follows its supervisor to a new id", async ({ connect, boss, grant, child }) => {
    await boss.disconnect();
    const returned = await connect("boss", { ownerToken });
    const restored = await returned.authorizeSupervisorChild("child", grant.capability);
    expect(restored).toEqual({ ...grant, supervisorSessionId: returned.sessionId });
    await child.sendToSupervisor(child.supervisorSessionId, { text: "by the child's own record" });
    await child.sendToSupervisor(returned.sessionId, { text: "by the new id" });
    expect(await returned.takeTexts()).toEqual(["by the child's own record", "by the new id"]);
  });

  test("a new broker honours a capability once it is restored", async ({ sandbox, broker, connect, boss, grant }) => {
    await boss.disconnect();
    broker.kill();
    await broker.exited;
    await sandbox.startBroker();

    const returned = await connect("boss", { ownerToken });
    expect(await failure(connect("child", { supervisor: grant }))).toBe(INVALID);
    await returned.authorizeSupervisorChild("child", grant.capability);
    expect((await connect("child", { supervisor: grant })).supervisorSessionId).toBe(returned.sessionId);
  });
});
