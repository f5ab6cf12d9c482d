// The core JavaScript tests, for `npm run test:quick`.
import complete from "./vitest.config.mjs";

const CORE = ["barrier", "client", "groups", "mail", "queue", "reply-tracker", "states", "supervisor", "targets"];

export default { test: { ...complete.test, include: CORE.map((name) => `__test__/${name}.test.mjs`) } };
