// `herdgate/worker`. Other code may wrap this Worker and change the chunks that it reads, so unlike worker.js it
// never lends a stored body.

import { rehearse } from "./rehearse.js";
import { rehearsalReply, respond } from "./wasm.js";

export { HerdgateShield } from "./wasm.js";

rehearse({ respond, rehearsalReply });

export default {
  /** @type {(request: Request, env: object, ctx: object) => Response | Promise<Response>} */
  fetch: (request, env, ctx) => respond(request, env, ctx),
};
