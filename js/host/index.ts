// What the files that `intercom setup` writes take from this package. It is no part of the public API.
import { IntercomClient } from "../client";
import { accompanyAtomic } from "./atomic";
import { HostClient, HostTracker } from "./modules";
import { accompanyPi } from "./pi";

Object.defineProperty(IntercomClient, Symbol.for("intercom-native.host"), {
  value: { IntercomClient: HostClient, ReplyTracker: HostTracker, atomic: accompanyAtomic, pi: accompanyPi },
});
