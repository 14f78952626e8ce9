// A Worker that only forwards.

import { forward } from "./shared.js";

export default { fetch: forward };
