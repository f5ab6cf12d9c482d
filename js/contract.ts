// Never run. It makes `tsc` fail unless the facade exports exactly what index.d.ts promises.
import type * as Promised from "../index";
import type * as Built from "./index";

type Fulfils<Actual extends Wanted, Wanted> = Actual;

export type Complete = Fulfils<typeof Built, typeof Promised>;
export type NothingExtra = Fulfils<keyof typeof Built, keyof typeof Promised>;
