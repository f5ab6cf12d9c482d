// $MARK. `intercom setup --undo` removes it, and the .js files that import it.
const { basename, join } = require("node:path");

const setup = $SETUP;

const isLauncher = (command) => typeof command === "string" && basename(command) === setup.launcher;

function load() {
  // A host that was upgraded in place may need more of these modules than they had when setup checked.
  if (setup.hostVersion && require("./package.json").version !== setup.hostVersion) return undefined;
  const native = require(setup.entry);
  const host = native.IntercomClient[Symbol.for("intercom-native.host")];
  const targets = { idPrefixes: setup.idPrefixes };
  return {
    ...native,
    IntercomClient: host.IntercomClient,
    resolveSessionTarget: (sessions, target) => native.resolveSessionTarget(sessions, target, targets),
    resolveSessionTargetId: (client, target) => native.resolveSessionTargetId(client, target, targets),
    ReplyTracker: class extends host.ReplyTracker {
      constructor(askTimeoutMs) {
        super(askTimeoutMs, targets);
      }
    },
    spawnBrokerIfNeeded: (command, args) =>
      isLauncher(command)
        ? native.spawnBrokerIfNeeded()
        : native.spawnBrokerIfNeeded(command, args, join(__dirname, "broker", "broker.ts")),
  };
}

try {
  exports.native = load();
} catch {
  // The package has moved, gone or broken. The extension's own modules take over, and `intercom doctor` says why.
  exports.native = undefined;
}

exports.original = (own) => ({
  ...own,
  spawnBrokerIfNeeded: (command, args) =>
    isLauncher(command)
      ? own.spawnBrokerIfNeeded("npx", ["--no-install", "tsx"])
      : own.spawnBrokerIfNeeded(command, args),
});
