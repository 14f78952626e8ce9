// The least that a JavaScript Worker must do to pass a request on as Herdgate does: its own forwarding headers,
// no hop-by-hop headers or tags, a time-out, no decoding, no copy in the zone's cache, and a `Cache-Status`.

const HOP_BY_HOP = ["connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"];
const SKIP_ZONE_CACHE = { cacheLevel: "bypass", cacheTtl: -1 };

/**
 * @param {Request} request
 * @param {import("./shared.js").Env} env
 */
async function pass(request, env) {
  const url = new URL(request.url);
  const headers = new Headers(request.headers);
  for (const name of request.headers.keys()) {
    if (name.startsWith("x-forwarded-") || name === "forwarded" || HOP_BY_HOP.includes(name)) headers.delete(name);
  }
  headers.set("x-forwarded-host", url.host);
  headers.set("x-forwarded-proto", url.protocol.slice(0, -1));
  headers.set("accept-encoding", String(request.cf?.clientAcceptEncoding ?? request.headers.get("accept-encoding")));

  const timer = /** @type {{ id: number | null }} */ ({ id: null });
  const origin = await Promise.race([
    fetch(env.ORIGIN + url.pathname + url.search, { headers, redirect: "manual", encodeResponseBody: "manual", cf: SKIP_ZONE_CACHE }),
    /** @type {Promise<never>} */ (new Promise((_, reject) => (timer.id = setTimeout(reject, 25_000)))),
  ]).finally(() => clearTimeout(timer.id));

  const response = new Response(origin.body, origin);
  for (const name of [...HOP_BY_HOP, "cache-tag", "surrogate-key"]) response.headers.delete(name);
  response.headers.append("cache-status", "gateway; fwd=bypass");
  return response;
}

/** @type {ExportedHandler<import("./shared.js").Env>} */
export default {
  fetch(request, env, ctx) {
    const answer = pass(request, env);
    // Whatever counts the requests at the origin needs this, or it never hears the end of one whose client has left.
    ctx.waitUntil(answer);
    return answer;
  },
};
