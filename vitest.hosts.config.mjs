// The tests on real agent hosts, for `npm run test:hosts`.
import complete from "./vitest.config.mjs";

export default { test: { ...complete.test, include: ["__test__/hosts/*.test.mjs"], testTimeout: 300_000 } };
