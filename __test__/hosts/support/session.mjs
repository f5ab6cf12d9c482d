import { EventEmitter, once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { Call } from "./call.mjs";
import { family, killAll } from "./processes.mjs";
import { PATIENCE_MS, until } from "./wait.mjs";

/** A host takes an Enter that comes right after other keys for part of a paste. */
const PASTE_WINDOW_MS = 300;

/** One run of a host in a terminal. */
export class Session {
  #host;
  #home;
  #pane;
  #taken = 0;
  #events = new EventEmitter();
  /** Every main request so far, whether or not `nextCall` has given it out. */
  calls = [];
  /** The host's own id of the conversation, once the harness has seen it. */
  id;
  /** All that ran below the host when it ended, for the final cleanup. */
  leftBehind = [];

  constructor(host, project, home) {
    this.#host = host;
    this.#home = home;
    this.host = host.name;
    this.project = project;
  }

  async start(pane, { resuming }) {
    this.#pane = pane;
    await until(
      async () => {
        if (await pane.hasEnded()) throw new Error(await this.#failure("ended as it started"));
        const screen = await this.screen();
        const keys = this.#host.answerQuestion?.(screen);
        if (!keys) return this.#host.isReady(screen);
        for (const key of keys) await sleep(PASTE_WINDOW_MS).then(() => this.press(key));
        await sleep(PASTE_WINDOW_MS);
      },
      () => this.#failure("never took input"),
      { interval: 250 },
    );
    if (resuming && this.#host.history) await this.waitForScreen(this.#host.history);
    /** The host itself, not the launcher that npm puts before it. */
    this.pid = (family([pane.pid]).findLast(({ command }) => this.#host.process?.test(command)) ?? pane).pid;
    await this.readId();
  }

  /** Brings `id` up to date, for a host that tells it. */
  async readId() {
    if (!this.#pane || !this.#host.currentId) return;
    this.id = this.#host.currentId(await this.screen(), this.#home, this.pid) ?? this.id;
  }

  receive(request) {
    this.id = this.#host.idInRequest?.(request) ?? this.id;
    this.calls.push(new Call(this.#host, { ...request, project: this.project }, this.calls.at(-1)));
    this.#events.emit("call");
  }

  async nextCall({ timeout = PATIENCE_MS } = {}) {
    const signal = AbortSignal.timeout(timeout);
    while (this.#taken === this.calls.length) {
      await once(this.#events, "call", { signal }).catch(async () => {
        throw new Error(await this.#failure(`did not call its model within ${timeout} ms`));
      });
    }
    return this.calls[this.#taken++];
  }

  screen() {
    return this.#pane.screen();
  }

  /** Waits until the screen matches, and returns it. */
  waitForScreen(pattern, options) {
    const matching = (screen) => pattern.test(screen) && screen;
    return until(
      async () => matching(await this.screen()),
      () => this.#failure(`never showed ${pattern}`),
      options,
    );
  }

  /** Waits until the host asks its user whether a tool may run. */
  waitForPermissionPrompt() {
    return this.waitForScreen(this.#host.permissionPrompt);
  }

  async type(text) {
    await this.#pane.type(text);
  }

  async press(key) {
    await this.#pane.press(key);
  }

  /** Types one line and submits it. */
  async prompt(text) {
    const lastWord = text.trim().split(/\s/).at(-1);
    const copies = async () => (await this.screen()).split(/\s/).filter((word) => word === lastWord).length;
    const before = await copies();
    await this.type(text);
    await until(
      async () => (await copies()) > before,
      () => this.#failure(`did not show the prompt "${text}"`),
    );
    await sleep(PASTE_WINDOW_MS);
    await this.press("Enter");
    if (this.#host.holdsDraft) await this.#insist();
  }

  /** Gemini can lose an Enter while it is still starting. */
  #insist() {
    return until(
      async () => {
        await sleep(PASTE_WINDOW_MS);
        if ((await this.#pane.hasEnded()) || !this.#host.holdsDraft(await this.screen())) return true;
        await this.press("Enter");
      },
      () => this.#failure("did not take the prompt"),
    );
  }

  /** Starts a new conversation in the same process. The session must be idle. */
  async clear() {
    const earlier = this.id;
    await this.prompt(this.#host.clearCommand);
    await until(
      async () => {
        await this.readId();
        return this.#host.currentId ? this.id !== earlier : this.#host.isCleared(await this.screen());
      },
      () => this.#failure("did not start a new conversation"),
    );
  }

  /** Ends the host as its user would. The session must be idle. */
  async quit() {
    this.leftBehind = family([this.#pane.pid]);
    await this.prompt(this.#host.quitCommand);
    await this.#waitForEnd();
  }

  /** Kills the host alone. Its children are left to notice. */
  async kill() {
    this.leftBehind = family([this.#pane.pid]);
    await killAll(this.leftBehind.filter(({ pid }) => pid === this.pid));
    await this.#waitForEnd();
  }

  #waitForEnd() {
    return until(
      () => this.#pane.hasEnded(),
      () => this.#failure("did not end"),
    );
  }

  async #failure(what) {
    return `${this.host} in ${this.project} ${what}. Its screen:\n${await this.screen().catch(() => "(closed)")}`;
  }
}
