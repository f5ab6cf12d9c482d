name: Build and release

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  suite:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - run: rustup update stable
      - run: .ci/run

  platform:
    name: ${{ matrix.platform }}
    runs-on: ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { platform: linux-x64-gnu, runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { platform: linux-arm64-gnu, runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { platform: linux-x64-musl, runner: ubuntu-24.04, target: x86_64-unknown-linux-musl }
          - { platform: linux-arm64-musl, runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl }
          - { platform: darwin-x64, runner: macos-15-intel, target: x86_64-apple-darwin }
          - { platform: darwin-arm64, runner: macos-15, target: aarch64-apple-darwin }
          - { platform: win32-x64, runner: windows-2025, target: x86_64-pc-windows-msvc }
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - run: rustup update stable --no-self-update && rustup target add ${{ matrix.target }}
      - name: Install zig, which links against glibc 2.17 and musl
        if: runner.os == 'Linux'
        run: |
          python3 -m venv "$RUNNER_TEMP/zig"
          "$RUNNER_TEMP/zig/bin/pip" install cargo-zigbuild==0.24.1 ziglang==0.17.1
          echo "$RUNNER_TEMP/zig/bin" >> "$GITHUB_PATH"
      - run: npm ci
      - run: cargo test --locked --features cli
      - run: node scripts/build.mjs --platform ${{ matrix.platform }} ${{ runner.os == 'Linux' && '--zig' || '' }}
      - run: node scripts/pack.mjs ${{ matrix.platform }}
      - name: Install the tarballs and do the main job
        if: ${{ !endsWith(matrix.platform, 'musl') }}
        run: node scripts/smoke.mjs
      - name: Install the tarballs and do the main job on Alpine
        if: endsWith(matrix.platform, 'musl')
        run: docker run --rm -v "$PWD:/checkout:ro" node:22-alpine node /checkout/scripts/smoke.mjs
      - name: Run the setup, MCP and crash tests on the packaged binaries
        if: runner.os != 'Linux'
        run: |
          mkdir -p target/release
          cp npm/${{ matrix.platform }}/intercom* target/release
          mv target/release/intercom-native.node .
          npx vitest run __test__/{setup-round-trip,mcp,crash-storm}.test.mjs
      - name: Run the setup tests that need a Unix shell
        if: runner.os == 'macOS'
        run: npx vitest run __test__/{setup,plugins}.test.mjs
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: npm/${{ matrix.platform }}
          if-no-files-found: error

  publish:
    if: startsWith(github.ref, 'refs/tags/v')
    needs: [suite, platform]
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      # For trusted publishing: npm trades this job's identity for a token, so there is no secret.
      id-token: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          # Trusted publishing needs npm 11.5.1 or later.
          node-version: ">=24.5 <25"
      - name: Check that the tag is the package's version
        run: test "$GITHUB_REF_NAME" = "v$(node -p 'require("./package.json").version')"
      - uses: actions/download-artifact@v4
        with:
          path: npm
      - run: npm ci --ignore-scripts && node scripts/bundle.mjs
      - name: Publish, the main package last
        run: |
          node scripts/pack.mjs > "$RUNNER_TEMP/tarballs"
          while read -r tarball; do
            # A second attempt skips what the first one published.
            name=$(tar -xOf "$tarball" package/package.json | jq -r '.name + "@" + .version')
            npm view "$name" version > /dev/null 2>&1 || npm publish "$tarball" --provenance --access public
          done < "$RUNNER_TEMP/tarballs"
