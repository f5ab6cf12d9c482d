// Keeps a window of numbered messages in flight, and checks that each is acknowledged and arrives once and in order.
import { median } from "./numbers.mjs";

const PROSE = 'The test in "src/cache.rs" fails after a restart, because the index is read before it is complete.\n';

/**
 * A text that takes this many bytes as JSON, with the quotes and line ends that agents write.
 * @param {number} bytes
 */
export function prose(bytes) {
  const lineBytes = JSON.stringify(PROSE).length - 2;
  return PROSE.repeat(Math.floor(bytes / lineBytes)) + ".".repeat(bytes % lineBytes);
}

/** @typedef {(numbers: number[]) => void} Post */

export class Traffic {
  #posted = 0;
  #acknowledged = 0;
  #arrived = 0;
  #onProgress = () => {};

  /** @param {string} text */
  constructor(text) {
    this.text = text;
  }

  /** @param {number} [number] If the protocol says which message it means. */
  acknowledge(number = this.#acknowledged) {
    if (number !== this.#acknowledged) throw new Error(`Message ${this.#acknowledged} was not acknowledged in turn`);
    this.#acknowledged++;
    this.#onProgress();
  }

  /** @param {number} number @param {string | undefined} text */
  arrive(number, text) {
    if (number !== this.#arrived) throw new Error(`Message ${number} came in place of ${this.#arrived}`);
    if (text !== this.text) throw new Error(`Message ${number} was changed`);
    this.#arrived++;
    this.#onProgress();
  }

  /**
   * Posts `batch` messages whenever that many fit into `window`, and resolves once the last of them is through.
   * @param {Post} post
   * @param {{ window: number, batch: number, ms: number }} pace
   */
  async flow(post, { window, batch, ms }) {
    const [first, startedAt] = [this.#posted, performance.now()];
    await new Promise((resolve) => {
      const inFlight = () => this.#posted - Math.min(this.#acknowledged, this.#arrived);
      this.#onProgress = () => {
        if (inFlight() + batch > window) return;
        if (this.#posted === first || performance.now() - startedAt < ms) {
          while (inFlight() + batch <= window) post(Array.from({ length: batch }, () => this.#posted++));
        } else if (inFlight() === 0) resolve(undefined);
      };
      this.#onProgress();
    });
    const count = this.#posted - first;
    return { count, perSecond: (1000 * count) / (performance.now() - startedAt) };
  }

  /**
   * Posts `count` messages that do not arrive yet, and resolves once the last of them is acknowledged.
   * @param {Post} post
   * @param {{ window: number, batch: number, count: number }} pace
   */
  async fill(post, { window, batch, count }) {
    const end = this.#posted + count;
    while (this.#posted < end) {
      await this.#until(() => this.#posted - this.#acknowledged + batch <= window);
      post(Array.from({ length: batch }, () => this.#posted++));
    }
    await this.#until(() => this.#acknowledged === end);
  }

  allArrived() {
    return this.arrived(this.#posted);
  }

  /** @param {number} count */
  arrived(count) {
    return this.#until(() => this.#arrived === count);
  }

  /**
   * Posts one message at a time, and gives the median microseconds until its acknowledgement.
   * @param {Post} post
   * @param {number} ms
   */
  async roundTrip(post, ms) {
    const micros = [];
    const deadline = performance.now() + ms;
    do {
      const [postedAt, number] = [performance.now(), this.#posted++];
      post([number]);
      await this.#until(() => this.#acknowledged > number);
      micros.push(1000 * (performance.now() - postedAt));
      await this.#until(() => this.#arrived > number);
    } while (performance.now() < deadline);
    return median(micros);
  }

  /** @param {() => boolean} isDone */
  #until(isDone) {
    return new Promise((resolve) => {
      this.#onProgress = () => isDone() && resolve(undefined);
      this.#onProgress();
    });
  }
}
