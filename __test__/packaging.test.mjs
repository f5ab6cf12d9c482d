import { execFileSync } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { afterAll, beforeAll, describe, expect } from "vitest";
import { PREBUILT_PLATFORMS } from "../js/platform.ts";
import { glibcAfter, platformOf } from "../scripts/binary-format.mjs";
import { hostPlatform, TARGETS } from "../scripts/platforms.mjs";
import { Consumer, commitAll, documentedInstall, PLATFORM_PACKAGE, VERSION, WAYS } from "./support/consumer.mjs";
import { writeTree } from "./support/host.mjs";
import { commandOf, EXECUTABLE, projectPath, RUNTIMES, test } from "./support/sandbox.mjs";

const readJson = (...path) => JSON.parse(fs.readFileSync(join(...path), "utf8"));
const tool = (name) => projectPath(`node_modules/.bin/${name}`);
const script = (path, text) => fs.writeFileSync(path, `#!/bin/sh\n${text}\n`, { mode: 0o755 });

// Taken before a sandbox changes HOME, under which npm keeps its settings.
const TOOLS = { PATH: process.env.PATH, HOME: process.env.HOME };

let dir, mainTarball, platformTarball, installed;

beforeAll(async () => {
  dir = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), "intercom-")));
  const packed = execFileSync(process.execPath, [projectPath("scripts/pack.mjs"), "--local", "--out", dir]);
  [platformTarball, mainTarball] = String(packed).trim().split("\n");
  installed = Consumer.create(join(dir, "project"));
  await installed.installTarballs(mainTarball, platformTarball);
}, 120_000);

afterAll(() => fs.rmSync(dir, { recursive: true, force: true }));

describe("installed from tarballs, with no cargo", () => {
  test.for(Object.keys(WAYS))("does the main job: %s", async (way, { sandbox }) => {
    expect(await installed.runJob(sandbox, WAYS[way])).toBe(join(installed.platformDir, "intercom"));
  });

  test("does the main job through the bin", ({ sandbox }) => installed.runJobThroughBin(sandbox));

  test("with -g, puts `intercom` on the PATH", async ({ sandbox }) => {
    const prefix = join(sandbox.home, "global");
    const consumer = Consumer.createGlobal(prefix);
    const args = documentedInstall(/^-g .*\.tgz$/).slice(0, -1);
    await consumer.installTarballs("--prefix", prefix, ...args, mainTarball, platformTarball);
    const env = { PATH: `${join(prefix, "bin")}:${consumer.path}` };
    const { stdout } = await consumer.start(sandbox, ["intercom", "--version"], env).exited;
    expect(stdout).toBe(`intercom ${VERSION}\n`);
    await consumer.runJobThroughBin(sandbox);
  });

  test("has all the docs, and every link in them leads to a file of the package, and to a heading there", () => {
    expect(fs.readdirSync(join(installed.mainDir, "docs"))).toEqual(fs.readdirSync(projectPath("docs")));
    const read = (path) => fs.readFileSync(path, "utf8").replace(/^ *```[\s\S]*?^ *```$/gm, "");
    const anchor = ([, heading]) =>
      heading
        .toLowerCase()
        .replace(/[^\w -]/g, "")
        .replaceAll(" ", "-");
    const pages = fs.readdirSync(installed.mainDir, { recursive: true }).filter((name) => name.endsWith(".md"));
    const links = pages.flatMap((page) =>
      [...read(join(installed.mainDir, page)).matchAll(/\]\((?!https?:)([^)]+)\)/g)].map(([, link]) => [page, link]),
    );
    expect(links).toContainEqual(["README.md", "docs/install.md"]);
    const broken = links.filter(([page, link]) => {
      const [file, section] = link.split("#");
      const target = join(installed.mainDir, file ? join(dirname(page), file) : page);
      if (!fs.existsSync(target)) return true;
      return section && ![...read(target).matchAll(/^#+ (.*)/gm)].map(anchor).includes(section);
    });
    expect(broken).toEqual([]);
  });

  test("a compiled Bun host with an empty PATH starts one broker and no second host", async ({ sandbox }) => {
    const [host, starts] = [join(sandbox.home, "host"), join(sandbox.home, "starts")];
    const compile = [RUNTIMES.Bun, "build", "--compile", join(installed.dir, "host.cjs"), "--outfile", host];
    expect(await sandbox.start(compile[0], compile.slice(1)).exited).toMatchObject({ code: 0 });
    const env = { PATH: "", HOST_STARTS: starts, HOST_LOADS: join(installed.mainDir, "index.js") };
    const executable = await installed.runJob(sandbox, [host], env);
    expect(fs.readFileSync(starts, "utf8")).toBe("start\n");
    expect(commandOf(await sandbox.brokerPid())).toBe(`${executable}-broker --detach`);
  });

  test("tsc --strict accepts a consumer of either module kind", async ({ sandbox }) => {
    const consumer = installed.copyInto(sandbox);
    const files = ["typed.mts", "typed.cts"];
    for (const file of files) fs.copyFileSync(join(consumer.dir, "typed.ts"), join(consumer.dir, file));
    const types = ["--types", "node", "--typeRoots", projectPath("node_modules/@types")];
    const tsc = [tool("tsc"), "--strict", "--noEmit", "--module", "nodenext", ...types, ...files];
    expect(await consumer.start(sandbox, tsc).exited).toMatchObject({ code: 0, stdout: "" });
  });

  test("publint and arethetypeswrong find nothing", async ({ sandbox }) => {
    for (const command of [
      [tool("publint"), "--strict", mainTarball],
      [tool("publint"), "--strict", platformTarball],
      [tool("attw"), "--no-definitely-typed", mainTarball],
    ]) {
      const { code, stdout, stderr } = await installed.start(sandbox, command).exited;
      expect(code, stdout + stderr).toBe(0);
    }
  });
});

describe("installed from git, with a stand-in for the build", () => {
  /** A repository with our manifest and our `prepare`, whose build needs a devDependency and takes no time. */
  function standIn(sandbox) {
    const root = join(sandbox.home, "repository");
    const manifest = { ...readJson(projectPath("package.json")), devDependencies: { tool: "file:tool" } };
    fs.cpSync(projectPath("scripts"), join(root, "scripts"), { recursive: true });
    writeTree(root, {
      "package.json": JSON.stringify(manifest),
      "tool/package.json": '{"name":"tool","version":"1.0.0"}',
      "tool/index.js": 'module.exports = "#!/bin/sh\\necho built\\n";',
      "scripts/build.mjs": 'import bin from "tool"; import fs from "node:fs"; fs.writeFileSync("bin.js", bin);',
    });
    const env = { ...process.env, ...TOOLS };
    execFileSync("npm", ["install", "--package-lock-only", "--ignore-scripts", "--offline"], { cwd: root, env });
    return commitAll(root);
  }

  test.for([
    ["globally", /^-g .*git\+/],
    ["into a project", /^--allow-git\S* git\+/],
  ])("the docs' command installs %s", async ([where, pattern], { sandbox }) => {
    const prefix = join(sandbox.home, "prefix");
    const consumer = where === "globally" ? Consumer.createGlobal(prefix) : Consumer.create(prefix);
    // Refusing git is the default from npm 12 on.
    const env = { ...TOOLS, npm_config_prefix: prefix, npm_config_allow_git: "none" };
    await consumer.install(["--offline", ...documentedInstall(pattern, standIn(sandbox))], env);
    expect(await consumer.start(sandbox, [consumer.bin]).exited).toMatchObject({ code: 0, stdout: "built\n" });
  });
});

describe("manifests", () => {
  test("the main package pins every platform package, and none has a script", () => {
    const [main, platform] = [installed.mainDir, installed.platformDir].map((dir) => readJson(dir, "package.json"));
    const pinned = PREBUILT_PLATFORMS.map((name) => [`intercom-native-${name}`, VERSION]);
    expect(main.optionalDependencies).toEqual(Object.fromEntries(pinned));
    expect([main.scripts, main.private, platform.scripts]).toEqual([undefined, undefined, undefined]);
    expect(fs.readdirSync(projectPath("npm")).sort()).toEqual(Object.keys(TARGETS));
  });

  test.for(PREBUILT_PLATFORMS)("%s is limited to the systems that its name says", (platform) => {
    const [system, processor, abi] = platform.split("-");
    const { name, os, cpu, libc } = readJson(projectPath("npm"), platform, "package.json");
    expect([name, os, cpu]).toEqual([`intercom-native-${platform}`, [system], [processor]]);
    expect(libc).toEqual({ gnu: ["glibc"], musl: ["musl"] }[abi]);
  });

  test("a package whose binaries are for another C library is not packed", async ({ sandbox }) => {
    const wrong = hostPlatform() === "linux-x64-musl" ? "linux-x64-gnu" : "linux-x64-musl";
    for (const path of ["scripts", "package.json"]) {
      fs.cpSync(projectPath(path), join(sandbox.home, path), { recursive: true });
    }
    fs.cpSync(installed.platformDir, join(sandbox.home, "npm", wrong), { recursive: true });
    const { code, stderr } = await sandbox.start(process.execPath, ["scripts/pack.mjs", wrong]).exited;
    expect(code).toBe(1);
    expect(stderr).toContain(`is built for ${hostPlatform()}, not ${wrong}`);
    expect(platformOf(fs.readFileSync(EXECUTABLE))).toBe(hostPlatform());
  });

  test("glibc versions are compared as numbers", () => {
    expect(glibcAfter(Buffer.from("\0GLIBC_2.2.5\0GLIBC_2.9\0GLIBC_2.17\0"), "2.17")).toBeUndefined();
    expect(glibcAfter(Buffer.from("\0GLIBC_2.9\0GLIBC_2.34\0"), "2.17")).toBe("2.34");
  });
});

describe("a faulty install", () => {
  test("with --omit=optional, names the missing package and the fix", async ({ sandbox }) => {
    const optionalDependencies = { [PLATFORM_PACKAGE]: `file:${platformTarball}` };
    const consumer = Consumer.create(join(sandbox.home, "project"), { optionalDependencies });
    await consumer.installTarballs("--omit=optional", mainTarball);
    const bin = consumer.start(sandbox, [consumer.bin, "--version"]).exited;
    for (const { code, stderr } of [await bin, await consumer.evaluate(sandbox, "")]) {
      expect(code).toBe(1);
      expect(stderr).toContain(`without --omit=optional, or run: npm install ${PLATFORM_PACKAGE}@${VERSION}`);
    }
  });

  test("with a corrupt addon, shows the loader's complaint, and the bin still works", async ({ sandbox }) => {
    const consumer = installed.copyInto(sandbox);
    const addon = join(consumer.platformDir, "intercom-native.node");
    fs.writeFileSync(addon, "not a library\n".repeat(100));
    const { stderr } = await consumer.evaluate(sandbox, "");
    expect(stderr).toContain(`Error: Cannot load ${addon}: `);
    expect(stderr).toMatch(/Cannot load .*(invalid ELF header|Exec format error|mach-o)/);
    const version = await consumer.start(sandbox, [consumer.bin, "--version"]).exited;
    expect(version).toMatchObject({ code: 0, stdout: `intercom ${VERSION}\n` });
  });

  test("with a platform package of another version, says which to install", async ({ sandbox }) => {
    const consumer = installed.copyInto(sandbox);
    fs.writeFileSync(join(consumer.platformDir, "package.json"), '{"version":"0.0.1"}');
    const { stderr } = await consumer.evaluate(sandbox, "");
    expect(stderr).toContain(`is version 0.0.1, not ${VERSION}. Run: npm install ${PLATFORM_PACKAGE}@${VERSION}`);
  });

  test("with a musl ldd and the musl package beside it, loads the right addon", async ({ sandbox }) => {
    const consumer = installed.copyInto(sandbox);
    script(join(consumer.path, "ldd"), "echo 'musl libc (x86_64)' >&2; exit 1");
    const other = `${consumer.platformDir.replace(/-(gnu|musl)$/, "")}-${PLATFORM_PACKAGE.endsWith("musl") ? "gnu" : "musl"}`;
    fs.cpSync(consumer.platformDir, other, { recursive: true });
    fs.writeFileSync(join(other, "intercom-native.node"), "for another C library");
    expect(await consumer.runJob(sandbox)).toBe(join(consumer.platformDir, "intercom"));
  });

  test.for(["library", "bin"])("with an executable of mode 0644, the %s repairs it", async (user, { sandbox }) => {
    const consumer = installed.copyInto(sandbox);
    fs.chmodSync(join(consumer.platformDir, "intercom"), 0o644);
    await (user === "bin" ? consumer.runJobThroughBin(sandbox) : consumer.runJob(sandbox));
  });

  test("with no executable, says so, but uses a custom command or a running broker", async ({ sandbox }) => {
    const consumer = installed.copyInto(sandbox);
    const executable = join(consumer.platformDir, "intercom");
    for (const file of [executable, `${executable}-broker`]) fs.rmSync(file);
    const spawn = (...args) => consumer.evaluate(sandbox, `intercom.spawnBrokerIfNeeded(...${JSON.stringify(args)})`);
    expect((await spawn()).stderr).toContain(`Failed to spawn intercom broker: ${executable} is missing`);
    expect(await spawn(EXECUTABLE, ["broker", "--keep-alive"])).toMatchObject({ code: 0, stderr: "" });
    expect(await spawn()).toMatchObject({ code: 0, stderr: "" });
  });
});

describe("overrides", () => {
  test("stand in for the platform package", async ({ sandbox }) => {
    const consumer = installed.copyInto(sandbox);
    fs.renameSync(consumer.platformDir, join(consumer.dir, "moved"));
    const env = { INTERCOM_NATIVE_ADDON: "moved/intercom-native.node", INTERCOM_NATIVE_BINARY: "moved/intercom" };
    expect(await consumer.runJob(sandbox, WAYS.ESM, env)).toBe(join(consumer.dir, "moved/intercom"));
  });

  test("are named by a compiled Bun program that has left its project, and make it work", async ({ sandbox }) => {
    const consumer = installed.copyInto(sandbox);
    const program = join(sandbox.home, "program");
    const compile = [RUNTIMES.Bun, "build", "--compile", "esm.mjs", "--outfile", program];
    expect(await consumer.start(sandbox, compile).exited).toMatchObject({ code: 0 });
    fs.rmSync(consumer.dir, { recursive: true });
    const elsewhere = new Consumer(sandbox.home);

    const { code, stderr } = await elsewhere.start(sandbox, [program]).exited;
    expect(stderr).toMatch(/^error: .*Set INTERCOM_NATIVE_ADDON .* INTERCOM_NATIVE_BINARY /m);
    expect(stderr).toMatch(/^ *code: "BAD_INSTALL"/m);
    expect(code).toBe(1);

    const [addon, executable] = ["intercom-native.node", "intercom"].map((name) => join(installed.platformDir, name));
    const env = { INTERCOM_NATIVE_ADDON: addon, INTERCOM_NATIVE_BINARY: executable };
    expect(await elsewhere.runJob(sandbox, [program], env)).toBe(executable);
  });

  test.for(["INTERCOM_NATIVE_ADDON", "INTERCOM_NATIVE_BINARY"])("%s must name a file", async (name, { sandbox }) => {
    const { stderr } = await installed.evaluate(sandbox, "intercom.brokerBinaryPath()", { [name]: sandbox.home });
    expect(stderr).toContain(`${name} names ${sandbox.home}, which is not a file`);
  });
});

describe("the bin", () => {
  function binRunning(sandbox, text, ...args) {
    const executable = join(sandbox.home, "stand-in");
    script(executable, text);
    return installed.start(sandbox, [installed.bin, ...args], { INTERCOM_NATIVE_BINARY: executable });
  }

  test("passes on arguments, stdin, the package's directory and the exit code", async ({ sandbox }) => {
    const text = 'read line; printf "%s|" "$@" "$line" "$INTERCOM_NATIVE_PACKAGE_DIR"; exit 42';
    const bin = binRunning(sandbox, text, "a b", "", "--help");
    bin.stdin.end("typed\n");
    expect(await bin.exited).toMatchObject({ code: 42, stdout: `a b||--help|typed|${installed.mainDir}|` });
  });

  test.for(["SIGINT", "SIGTERM", "SIGHUP"])(
    "passes on %s, and ends as the executable does",
    async (signal, { sandbox }) => {
      const bin = binRunning(sandbox, "echo $$; read line");
      const [pid] = await once(bin.stdout, "data");
      bin.kill(signal);
      expect(await bin.exited).toMatchObject({ code: null, signal });
      expect(() => process.kill(Number(pid), 0)).toThrow("ESRCH");
    },
  );
});
