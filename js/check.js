// The Worker's own check of its settings, under Node.

import { readFileSync } from "node:fs";
import { initSync } from "../pkg/herdgate.js";

initSync({ module: readFileSync(new URL("../pkg/herdgate_bg.wasm", import.meta.url)) });

export { check } from "../pkg/herdgate.js";
