import { expect, vi } from "vitest";
import { prepareHosts } from "../hosts/support/index.mjs";
import { listed, output } from "./cli.mjs";

/** Real hosts in the sandbox, after `intercom setup` alone. Their sessions are opened by the name that they must get. */
export async function setUpHosts(sandbox, names, { beforeSetup } = {}) {
  const hosts = await prepareHosts(sandbox, names);
  for (const project of ["shop", "blog"]) hosts.project(project);
  const intercom = (...args) => output(sandbox, args, { env: hosts.env });
  await beforeSetup?.(hosts);
  await intercom("setup");

  const connected = async () => (await listed(sandbox)).filter((session) => session.connected);
  const patiently = (check) => vi.waitFor(check, { interval: 100, timeout: 60_000 });

  function awaitSession(name, fields = {}) {
    return patiently(async () =>
      expect(await connected()).toContainEqual(expect.objectContaining({ name, ...fields })),
    );
  }
  const awaitStatus = (name, pattern) => awaitSession(name, { status: expect.stringMatching(pattern) });

  return {
    env: hosts.env,
    intercom,
    awaitSession,
    awaitStatus,
    /** The open asks to a session. */
    waitsFor: async (name) => (await connected()).flatMap((it) => it.waitsFor).filter((wait) => wait.name === name),
    awaitGone: (name) => patiently(async () => expect((await connected()).map((it) => it.name)).not.toContain(name)),
    async open(host, name, options) {
      const session = await hosts.open(host, { project: "shop", ...options });
      await awaitSession(name);
      return Object.assign(session, { name });
    },
  };
}

/** The model call that a prompt leads to. */
export async function prompt(session, text = "work") {
  await session.prompt(text);
  return session.nextCall();
}

export async function interrupt(session) {
  await session.press("Escape");
  if (session.host === "opencode") await session.waitForScreen(/again/).then(() => session.press("Escape"));
}

/** The model call that shows a session its mail. Where the host gives a hint, the model fetches it. */
export async function readMail(session) {
  // Nothing but its user can start a turn of Gemini CLI.
  const call = await (session.host === "gemini" ? prompt(session, "anything new") : session.nextCall());
  return fetchIfHinted(session, call);
}

export function fetchIfHinted(session, call) {
  if (!call.text.includes("unread from other agents")) return call;
  call.useIntercom("inbox");
  return session.nextCall();
}

/** Has the model call one of our tools and end its turn. Returns the text that came with the result. */
export async function useAndEnd(session, call, tool, args) {
  call.useIntercom(tool, args);
  const last = await session.nextCall();
  last.say();
  return last.text;
}
