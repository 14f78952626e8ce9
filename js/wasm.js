// Starts the wasm module, once per isolate.

import { initSync } from "../pkg/herdgate.js";
// @ts-expect-error wrangler turns this import into a compiled WebAssembly.Module.
import module from "../pkg/herdgate_bg.wasm";

initSync({ module });

export * from "../pkg/herdgate.js";
