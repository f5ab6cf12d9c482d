import { existsSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect } from "vitest";
import { eventually, notBefore, rejection } from "./support/assertions.mjs";
import { CONTROLS, expectListed, gate, intercom, json, jsonError, output, start } from "./support/cli.mjs";
import { numbered } from "./support/records.mjs";
import { isRunning, test } from "./support/sandbox.mjs";

const LONG = { waitMs: 60_000 };
const codeOf = (call) =>
  call.then(
    () => "granted",
    ({ code }) => code,
  );
const expectWaiting = (sandbox, name, holder) => expectListed(sandbox, name, { waitsFor: [{ name: holder }] });

describe.concurrent("a claim", () => {
  test("keeps others off, who are told the holder and the reason", async ({ connect, alice, bob }) => {
    const held = await alice.claim("/shop/src/**/*.ts", { reason: "Renaming the cart" });
    expect(await bob.claims()).toEqual([held]);
    expect(held).toMatchObject({ paths: ["/shop/src/**/*.ts"], holder: { id: alice.sessionId, name: "alice" } });

    const refused = { code: "CLAIMED", message: expect.stringMatching(/alice.*Renaming the cart/) };
    await expect(bob.claim(["/shop/a.md", "/shop/src/cart.*"])).rejects.toMatchObject(refused);
    await expect(bob.checkClaims("/shop/src/ui/cart.ts")).rejects.toMatchObject(refused);
    await expect((await connect("stranger", { group: "other" })).claim("/shop/src/a.ts")).rejects.toMatchObject(
      refused,
    );
    await alice.checkClaims("/shop/src/ui/cart.ts");
    await alice.claim("/shop/a.md");
    await bob.claim("/shop/src/**/*.css");

    expect(await bob.release(held.id)).toEqual([]);
    expect(await alice.release(held.id)).toEqual([held.id]);
    await bob.checkClaims("/shop/src/ui/cart.ts");
  });

  test("knows two spellings of one path, and keeps worktrees apart", async ({ sandbox, alice, bob }) => {
    const [cwd, worktree] = [join(sandbox.home, "shop"), join(sandbox.home, "shop-2")];
    for (const root of [cwd, worktree]) mkdirSync(join(root, "src"), { recursive: true });
    symlinkSync(cwd, join(sandbox.home, "link"));
    await alice.claim("src/café.ts", { cwd });

    const same = [
      "./src//café.ts",
      "lib/../src/café.ts",
      "../link/src/café.ts",
      "src/café.ts".normalize("NFD"),
      " src/café.ts\n",
    ];
    for (const path of [...same, join(cwd, "src/café.ts"), "src", "src/", ".", "src/{a,café}.ts", "**/caf?.*"]) {
      expect([path, await codeOf(bob.claim(path, { cwd }))]).toEqual([path, "CLAIMED"]);
    }
    expect(await codeOf(bob.claim(".", { cwd: worktree }))).toBe("granted");
  });

  test("waits its turn", async ({ sandbox, connect, alice, bob }) => {
    const carol = await connect("carol");
    await alice.claim("/a");
    const second = bob.claim("/a", LONG);
    await expectWaiting(sandbox, "bob", "alice");
    const third = carol.claim("/a", LONG);
    await carol.claims();

    await alice.release();
    expect(await alice.claims()).toEqual([await second]);
    await bob.disconnect();
    expect((await third).holder.name).toBe("carol");
  });

  test("stops waiting when its time is up, or it is given up", async ({ sandbox, alice, bob }) => {
    await alice.claim("/a");
    const late = await notBefore(300, () => rejection(bob.claim("/a", { waitMs: 300 })));
    expect(late).toMatchObject({ code: "TIMEOUT", message: expect.stringContaining("alice") });

    const abort = new AbortController();
    const waiting = codeOf(bob.claim("/a", { ...LONG, signal: abort.signal }));
    await expectWaiting(sandbox, "bob", "alice");
    abort.abort();
    expect(await waiting).toBe("ABORTED");
    await alice.release();
    expect(await alice.claims()).toEqual([]);
  });

  test("is refused if its wait would close a cycle of claims", async ({ sandbox, alice, bob }) => {
    await Promise.all([alice.claim("/a"), bob.claim("/b")]);
    const waiting = alice.claim("/b", LONG);
    await expectWaiting(sandbox, "alice", "bob");
    const deadlock = { code: "DEADLOCK", message: expect.stringContaining("bob → alice → bob") };
    await expect(bob.claim("/a", LONG)).rejects.toMatchObject(deadlock);
    await expect(bob.ask("alice", { text: "Done?", blocking: true })).rejects.toMatchObject(deadlock);
    await bob.release();
    await waiting;
  });

  test("is refused if its holder waits for the claimant's reply", async ({ alice, bob }) => {
    await alice.claim("/a");
    const asking = alice.ask("bob", { text: "Fix /a", blocking: true });
    const [{ from, body }] = await bob.awaitMessages(1);
    expect(await codeOf(bob.claim("/a", LONG))).toBe("DEADLOCK");
    await bob.reply(from, body, { text: "You have it" });
    await asking;
  });

  test("survives a broker crash, and so does a wait", async ({ sandbox, connect, alice, bob }) => {
    const held = await alice.claim("/a");
    const waiting = bob.claim("/a", LONG);
    await expectWaiting(sandbox, "bob", "alice");
    await sandbox.replaceBroker();
    const carol = await connect("carol");
    expect(await codeOf(carol.claim("/a"))).toBe("CLAIMED");
    expect(await carol.claims()).toEqual([held]);
    await alice.release();
    await waiting;
  });

  test.for([
    [[], "INVALID_ARGUMENT"],
    [" ", "INVALID_ARGUMENT"],
    [7, "INVALID_ARGUMENT"],
    ["/a\0b", "INVALID_ARGUMENT"],
    [`/${"a/".repeat(3000)}`, "TOO_LARGE"],
    [numbered(1001, "/"), "TOO_LARGE"],
    [`/${"{a,b}".repeat(30)}`, "TOO_LARGE"],
  ])("of bad paths %# is refused, and costs no other", async ([paths, code], { alice }) => {
    const held = await alice.claim("/kept");
    expect(await codeOf(alice.claim(paths))).toBe(code);
    expect(await alice.claims()).toEqual([held]);
  });
});

describe.concurrent("intercom claim", () => {
  /** Holds `notes.md` until `open` is called. */
  async function hold(sandbox, ...args) {
    const { command, open } = gate(sandbox);
    const process = start(sandbox, ["claim", "notes.md", ...args, "--", "sh", "-c", `echo $$ > pid; ${command}`]);
    const pid = await eventually(() => Number(readFileSync(join(sandbox.home, "pid"), "utf8").match(/(\d+)\n/)[1]));
    return { process, pid, open };
  }
  const claims = async (sandbox) => (await json(sandbox, ["claims"]))[0].claims;

  test("holds the files while its command runs", async ({ sandbox, broker: _ }) => {
    const { process, open } = await hold(sandbox, "--as", "ci", "--reason", CONTROLS);
    const path = join(sandbox.home, "notes.md");
    expect(await claims(sandbox)).toMatchObject([{ paths: [path], reason: CONTROLS, holder: { name: "ci" } }]);
    expect(await output(sandbox, ["claims"])).toMatch(new RegExp(`^${path}\tci\t[^\x00-\x1f\x7f-\x9f]+\n$`));

    const error = await jsonError(sandbox, ["claim", "./notes.md", "--", "touch", "ran"]);
    expect(error).toMatchObject({ exit: 1, code: "CLAIMED", message: expect.stringContaining('"ci"') });
    expect(existsSync(join(sandbox.home, "ran"))).toBe(false);

    const next = start(sandbox, ["claim", "notes.md", "--as", "next", "--wait", "1m", "--", "echo", "$HOME; mine"]);
    await expectWaiting(sandbox, "next", "ci");
    open();
    expect(await process.exited).toMatchObject({ code: 0 });
    expect(await next.exited).toMatchObject({ code: 0, stdout: "$HOME; mine\n" });
    expect(await claims(sandbox)).toEqual([]);
  });

  test("gives its command's exit code, or says that it cannot run", async ({ sandbox, broker: _ }) => {
    expect((await intercom(sandbox, ["claim", "a", "--", "sh", "-c", "exit 7"])).code).toBe(7);
    expect((await jsonError(sandbox, ["claim", "a", "--", "no-such-command"])).message).toContain("no-such-command");
  });

  test("that is killed leaves neither its claim nor its command", async ({ sandbox, alice }) => {
    const { process, pid } = await hold(sandbox);
    const waiting = alice.claim(join(sandbox.home, "notes.md"), LONG);
    process.kill("SIGKILL");
    await waiting;
    await eventually(() => expect(isRunning(pid)).toBe(false));
  });

  test("that was frozen through a crash has lost its claim, and ends its command", async ({ sandbox, alice }) => {
    const { process, pid } = await hold(sandbox);
    process.kill("SIGSTOP");
    await sandbox.replaceBroker();
    await alice.claim(join(sandbox.home, "notes.md"), LONG);
    process.kill("SIGCONT");
    expect(await process.exited).toMatchObject({ code: 1, stderr: expect.stringMatching(/claim is lost.*alice/) });
    await eventually(() => expect(isRunning(pid)).toBe(false));
  });
});
