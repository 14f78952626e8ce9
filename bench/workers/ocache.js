// ocache: memory over KV, with waitUntil.

import { composeStorage, createBlobStorage, createMemoryStorage, defineCachedHandler } from "ocache";
import { forward } from "./shared.js";

/** @param {import("./shared.js").Env} env */
function build(env) {
  const kv = createBlobStorage({
    get: (key) => env.HERDGATE_KV.get(key, "arrayBuffer"),
    set: (key, value, options) =>
      value ? env.HERDGATE_KV.put(key, value, { expirationTtl: Math.max(60, options?.ttl ?? 0) }) : env.HERDGATE_KV.delete(key),
  });
  return defineCachedHandler((event) => forward(event.req, env), {
    maxAge: env.TTL,
    swr: env.STALE > 0,
    staleMaxAge: env.STALE,
    storage: composeStorage([createMemoryStorage(), kv], { onError() {} }),
    onError() {},
  });
}

/** @type {ReturnType<typeof build> | undefined} */
let handler;

/** @type {ExportedHandler<import("./shared.js").Env>} */
export default {
  fetch(request, env, ctx) {
    handler ??= build(env);
    const req = Object.assign(request, { waitUntil: (/** @type {Promise<unknown>} */ work) => ctx.waitUntil(work) });
    return /** @type {Promise<Response>} */ (handler({ req }));
  },
};
