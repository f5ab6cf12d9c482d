import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["__test__/*.test.mjs"],
    // Node loads the built package itself, as it does for a user.
    server: { deps: { external: [/\/index\.js$/] } },
    // Several tests spend their time waiting out a protocol timeout, so files overlap even on few cores.
    maxWorkers: 3,
    maxConcurrency: 16,
    testTimeout: 60_000,
    hookTimeout: 30_000,
    unstubEnvs: true,
  },
});
