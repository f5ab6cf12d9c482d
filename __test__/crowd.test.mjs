import { expect } from "vitest";
import { eventually } from "./support/assertions.mjs";
import { test } from "./support/sandbox.mjs";

test("in large groups, broadcasts keep their order among each other and among messages", async ({ connect }) => {
  const groups = await Promise.all(
    ["red", "blue"].map(async (group) => {
      const [heard, expected] = [[], []];
      const watcher = await connect("watcher", { group });
      watcher.on("session_joined", ({ name }) => heard.push(`${name} joined`));
      watcher.on("presence_update", ({ name, status }) => heard.push(`${name} is ${status}`));
      watcher.on("message", ({ name }) => heard.push(`${name} wrote`));
      for (let index = 0; index < 150; index++) {
        const name = `${group}-${index}`;
        const member = await connect(name, { group });
        await member.updatePresenceAcked({ status: "busy" });
        expected.push(`${name} joined`, `${name} is busy`);
        if (index % 40 === 0) {
          await member.send("watcher", { text: "hi" });
          expected.push(`${name} wrote`);
        }
      }
      return { heard, expected };
    }),
  );
  for (const { heard, expected } of groups) await eventually(() => expect(heard).toEqual(expected));
});
