// The tests on real agent hosts, for `npm run test:hosts`.
import complete from "./vitest.config.mjs";

export default {
  test: {
    ...complete.test,
    include: ["__test__/hosts/*.test.mjs"],
    globalSetup: ["__test__/hosts/support/install.mjs"],
    // Each file runs several hosts, and each host can keep a core busy.
    maxWorkers: 1,
    testTimeout: 300_000,
  },
};
