// The proxy Worker as wrangler.toml deploys it: the cache in front of ORIGIN.

import "./rehearse.js";
import { respondToRuntime } from "./wasm.js";

export { HerdgateShield } from "./wasm.js";

export default {
  /** @type {(request: Request, env: object, ctx: object) => Response | Promise<Response>} */
  fetch: (request, env, ctx) => respondToRuntime(request, env, ctx),
};
