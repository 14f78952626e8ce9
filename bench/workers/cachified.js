// cachified with its KV adapter. One adapter per isolate, because cachified coalesces per adapter.

import { cachified } from "@epic-web/cachified";
import { cloudflareKvCacheAdapter } from "cachified-adapter-cloudflare-kv";
import { forward } from "./shared.js";

/** @type {import("@epic-web/cachified").Cache | undefined} */
let cache;

/** @type {ExportedHandler<import("./shared.js").Env>} */
export default {
  async fetch(request, env, ctx) {
    cache ??= cloudflareKvCacheAdapter({ kv: /** @type {any} */ (env.HERDGATE_KV) });
    const { body, headers } = await cachified({
      key: request.url,
      cache,
      ttl: env.TTL * 1000,
      staleWhileRevalidate: env.STALE * 1000,
      waitUntil: (work) => ctx.waitUntil(work),
      async getFreshValue() {
        const response = await forward(request, env);
        return { body: await response.text(), headers: Object.fromEntries(response.headers) };
      },
    });
    return new Response(body, { headers });
  },
};
