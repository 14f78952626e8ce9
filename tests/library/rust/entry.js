// Starts what wasm-bindgen wrote to pkg/.

import { fetch, initSync } from "./pkg/worker.js";
import module from "./pkg/worker_bg.wasm";

initSync({ module });

export { HerdgateShield, Room } from "./pkg/worker.js";
export default { fetch };
