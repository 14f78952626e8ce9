// Herdgate with its objects in another process and with empty stores, so that this process does only the isolate's work.

import herdgate from "herdgate/worker";
import { forward } from "./shared.js";

const empty = { get: async () => null, match: async () => undefined, put: async () => {} };
Object.defineProperty(caches, "open", { value: async () => empty });

/** @type {object | undefined} */
let bindings;

/** @type {ExportedHandler<import("./shared.js").Env>} */
export default {
  fetch(request, env, ctx) {
    if (request.url.endsWith("/forward")) return forward(request, env);
    /** @type {(name: string) => object} */
    const get = (name) => ({ fetch: (/** @type {string} */ _, /** @type {RequestInit} */ init) => fetch(`${env.ORIGIN}/shield/${name}`, init) });
    bindings ??= { ORIGIN: env.ORIGIN, HERDGATE_KV: empty, HERDGATE_SHIELD: { idFromName: Object, get } };
    return herdgate.fetch(request, bindings, ctx);
  },
};
