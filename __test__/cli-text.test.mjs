import { mkdirSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect } from "vitest";
import { answerAsks, CONTROLS, inbox, intercom, json, jsonError, listen, output } from "./support/cli.mjs";
import { MiB } from "./support/records.mjs";
import { test } from "./support/sandbox.mjs";

const SAMPLE = 'Grüße, 漢字, עברית, हिन्दी, e\u0301 👩‍👩‍👧 \u2028 "quoted" \\n $HOME\t%s\r\n';
const mixed = (bytes) => SAMPLE.repeat(Math.ceil(bytes / Buffer.byteLength(SAMPLE)));
const utf16 = (text) => Buffer.from(`\ufeff${text}`, "utf16le");

function save(sandbox, name, contents) {
  const path = join(sandbox.home, name);
  writeFileSync(path, contents);
  return path;
}

/** Compares without a diff, which would take minutes for a long text. */
function expectSame(actual, expected) {
  expect(actual.length).toBe(expected.length);
  expect(actual === expected).toBe(true);
}

const UTF8 = [
  ["7 KB of mixed Unicode", mixed(7_000)],
  ["900 KB of mixed Unicode", mixed(900_000)],
  ["CRLF and lone CR", "one\r\ntwo\rthree\r\n"],
  ["a byte-order mark", "\ufeffone\n"],
  ["no final newline", "one\ntwo"],
  ["outer white space", "\n\t one \n\n\n"],
  ["control characters", CONTROLS],
];

describe.concurrent("text arrives unchanged", () => {
  test.for([
    ...UTF8.map(([label, text]) => [label, text, text]),
    ["UTF-16LE", SAMPLE, utf16(SAMPLE)],
    ["UTF-16BE", SAMPLE, utf16(SAMPLE).swap16()],
  ])("from stdin and from a file: %s", async ([, text, input], { sandbox, alice }) => {
    await output(sandbox, ["send", "alice", "--attach", save(sandbox, "notes.txt", input)], { input });
    const [{ body }] = await alice.takeMessages();
    expectSame(body.content.text, text);
    expectSame(body.content.attachments[0].content, text);
  });

  test.for(UTF8)("through ask and listen --exec cat: %s", async ([, text], { sandbox, broker: _ }) => {
    await listen(sandbox, "echo", ["--exec", "cat"]);
    expectSame(await output(sandbox, ["ask", "echo", "-"], { input: text }), text);
  });

  test.for(UTF8)("through an inbox: %s", async ([, text], { sandbox, broker: _ }) => {
    await inbox(sandbox, "cron");
    await output(sandbox, ["send", "cron", "--attach", save(sandbox, "notes.txt", text)], { input: text });
    const [message] = await inbox(sandbox, "cron");
    expectSame(message.text, text);
    expectSame(message.attachments[0].content, text);
    await output(sandbox, ["send", "cron"], { input: text });
    expect((await output(sandbox, ["inbox", "--as", "cron"])).includes(text)).toBe(true);
  });

  test.for([
    ["7 KB of mixed Unicode", mixed(7_000)],
    ["a leading dash", "--help"],
  ])("as an argument, and stdin is not waited for: %s", async ([, text], { sandbox, alice }) => {
    answerAsks(alice);
    expect(await output(sandbox, ["ask", "alice", "--", text], { input: null })).toBe(text);
  });
});

test.concurrent("attachments keep their order and base names, and need no text", async ({ sandbox, alice }) => {
  mkdirSync(join(sandbox.home, "some dir"));
  const files = [save(sandbox, "some dir/résumé 1.md", "# one"), save(sandbox, "empty", "")];
  await output(sandbox, ["send", "alice", ...files.flatMap((file) => ["--attach", file])]);
  const attachments = [
    { type: "file", name: "résumé 1.md", content: "# one" },
    { type: "file", name: "empty", content: "" },
  ];
  expect(await alice.takeMessages()).toMatchObject([{ body: { content: { text: "", attachments } } }]);
});

describe.concurrent("is refused, and nothing is sent:", () => {
  test.for([
    ["Latin-1", Buffer.from("Grüße\n", "latin1")],
    ["an image", Buffer.from("89504e470d0a1a0a0000000d49484452", "hex")],
    ["a NUL", "one\0two"],
    ["UTF-16 with no byte-order mark", Buffer.from("one", "utf16le")],
    ["UTF-16 that is cut short", utf16("one").subarray(0, -1)],
    ["UTF-32", Buffer.from("fffe000061000000", "hex")],
    ["UTF-8 that is cut short", Buffer.from("漢字").subarray(0, -1)],
  ])("%s", async ([, input], { sandbox, alice }) => {
    const piped = await intercom(sandbox, ["send", "alice"], { input });
    expect(piped).toMatchObject({ code: 1, stdout: "", stderr: expect.stringMatching(/text/) });
    const attached = await jsonError(sandbox, ["ask", "alice", "hi", "--attach", save(sandbox, "odd.dat", input)]);
    expect(attached).toMatchObject({ exit: 1, message: expect.stringMatching(/odd\.dat.*text/) });
    expect(await alice.takeMessages()).toEqual([]);
  });

  test.for([
    ["a missing file", () => {}, /thing.*no such file/i],
    ["a directory", (path) => mkdirSync(path), /thing.*directory/i],
    [
      "a file of 8 GiB",
      (path) => {
        writeFileSync(path, "text");
        truncateSync(path, 8192 * MiB);
      },
      /thing.*40 MiB/,
    ],
  ])("%s", async ([, make, message], { sandbox, alice }) => {
    make(join(sandbox.home, "thing"));
    const result = await intercom(sandbox, ["send", "alice", "hi", "--attach", "thing"]);
    expect(result).toMatchObject({ code: 1, stdout: "", stderr: expect.stringMatching(message) });
    expect(await alice.takeMessages()).toEqual([]);
  });

  test("more than 40 MiB, on stdin or in all", async ({ sandbox, alice }) => {
    const tooLarge = { exit: 1, code: "TOO_LARGE" };
    const input = Buffer.alloc(40 * MiB + 1, "x");
    expect(await jsonError(sandbox, ["send", "alice"], { input })).toMatchObject(tooLarge);
    const half = ["--attach", save(sandbox, "half", input.subarray(0, 21 * MiB))];
    expect(await jsonError(sandbox, ["send", "alice", "hi", ...half, ...half])).toMatchObject(tooLarge);
    expect(await alice.takeMessages()).toEqual([]);
  });
});

test.concurrent("lone surrogates from a peer are printed by every command", async ({ sandbox, connect }) => {
  const odd = "a\ud83db\udc00c";
  const shown = /a.{1,6}b.{1,6}c/u;
  const peer = await connect(odd, { status: odd, cwd: odd });
  answerAsks(peer, () => ({ text: odd }));
  await inbox(sandbox, "cron");
  await listen(sandbox, "echo", ["--exec", "cat"]);

  expect((await peer.ask("echo", { text: odd })).content.text).toMatch(shown);
  for (const args of [["list"], ["ask", peer.sessionId, "hi"], ["inbox", "--as", "cron"]]) {
    for (const print of [output, async (...rest) => JSON.stringify(await json(...rest))]) {
      await peer.send("cron", { text: odd, attachments: [{ type: "file", name: odd, content: odd }] });
      expect(await print(sandbox, args)).toMatch(shown);
    }
  }
  for (const args of [[], ["--json"], ["--mermaid"]]) expect(await output(sandbox, ["log", ...args])).toMatch(shown);
});
