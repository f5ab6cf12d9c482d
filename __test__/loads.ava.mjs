import test from "ava";
import { resolveSessionTarget } from "intercom-native";
import { session } from "./support/records.mjs";

test("ava loads the addon", (t) => {
  const bob = session("bob-id", "bob");
  t.is(resolveSessionTarget([bob], "BOB").session, bob);
  t.true(process.report.getReport().sharedObjects.some((path) => /intercom[^/]*\.node$/.test(path)));
});
