// $MARK. `intercom setup --undo` removes it.
import { createRequire } from "node:module";

const setup = $SETUP;

export default function companion(host) {
  let accompany;
  try {
    const { IntercomClient } = createRequire(setup.entry)(setup.entry);
    accompany = IntercomClient[Symbol.for("intercom-native.host")][setup.host];
  } catch {
    // The package has moved, gone or broken. The host runs without it, and `intercom doctor` says why.
  }
  accompany?.(host, setup);
}
