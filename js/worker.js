// The proxy Worker as wrangler.toml deploys it: the cache in front of ORIGIN.

import { initSync, rehearsalReply, respondToRuntime } from "../pkg-proxy/herdgate.js";
// @ts-expect-error wrangler turns this import into a compiled WebAssembly.Module.
import module from "../pkg-proxy/herdgate_bg.wasm";
import { rehearse } from "./rehearse.js";

export { HerdgateShield } from "../pkg-proxy/herdgate.js";

initSync({ module });
rehearse({ respond: respondToRuntime, rehearsalReply });

export default {
  /** @type {(request: Request, env: object, ctx: object) => Response | Promise<Response>} */
  fetch: (request, env, ctx) => respondToRuntime(request, env, ctx),
};
