// The proxy Worker: the cache in front of ORIGIN.

import "./rehearse.js";
import { respond } from "./wasm.js";

export { HerdgateShield } from "./wasm.js";

export default {
  /** @type {(request: Request, env: object, ctx: object) => Response | Promise<Response>} */
  fetch: (request, env, ctx) => respond(request, env, ctx),
};
