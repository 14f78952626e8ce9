// The HTTP cache as Hono middleware. types/hono.d.ts documents it.

import { bindings, context } from "#runtime";
import { fork } from "./hono-fork.js";
import { cached } from "./responses.js";

/** What outer middleware has said about who may share the response. The cache must hear it too. */
const ABOUT_SHARING = ["cache-control", "vary"];

/** A fill leaves these out, and if its answer cannot settle them, the request is sent again with them. */
const ASKED_AGAIN = ["range", "if-match", "if-unmodified-since"];

/** @type {typeof import("./types/hono.js").herdgate} */
export function herdgate() {
  return async function herdgate(c, next) {
    const place = { env: bindings(c.env), ctx: executionContext(c), isMiddleware: true };
    const request = c.req.raw;
    if (hasDotSegments(request.url)) return next();
    const outer = [...c.res.headers];
    /** @type {import("hono").Context | undefined} */
    let inner;
    /** @type {Response | undefined} */
    let spare;
    let [hasRun, answered] = [false, false];

    const response = await cached(withoutUsedBody(request), place, async (sent) => {
      // `next` runs only once, and a range of a body that was not stored is asked for again. The whole will do.
      if (spare) {
        const whole = spare;
        spare = undefined;
        return whole;
      }
      // The route's answer was for this client alone, but was made without an ignored cookie or parameter. The cache
      // now knows that, and will pass the client's next request as it is.
      if (hasRun && !answered) return new Response(null, { status: 307, headers: { location: request.url, "cache-control": "no-store" } });
      hasRun = true;
      const forked = fork(c, sent);
      await forked.run(next);
      inner = forked.context;
      if (!inner.finalized) throw new Error("Context is not finalized. Did you forget to return a Response?");
      const answer = new Response(inner.res.body, inner.res);
      for (const [name, value] of outer) if (ABOUT_SHARING.includes(name)) merge(answer.headers, name, value);
      const mayBeAskedAgain = ASKED_AGAIN.some((name) => request.headers.has(name) && !sent.headers.has(name));
      const isExact = sent.url === request.url && sent.headers.get("cookie") === request.headers.get("cookie");
      if (mayBeAskedAgain && isExact && !answered) spare = answer.clone();
      return answer;
    });

    answered = true;
    // A clone that nobody reads buffers the whole body.
    spare?.body?.cancel().catch(() => {});
    c.error ??= inner?.error;
    for (const [name, value] of outer) merge(response.headers, name, value);
    // Hono would let the old response's headers win, so it goes first.
    c.res = undefined;
    c.res = response;
  };
}

/**
 * Adds a header that was set before the handler ran. As in Hono, the handler's own wins, unless both can stand.
 * @param {Headers} headers
 * @param {string} name
 * @param {string} value
 */
function merge(headers, name, value) {
  const present = headers.get(name);
  if (present === null || name === "set-cookie") return headers.append(name, value);
  if (name === "vary") headers.set(name, [...new Set(`${present},${value}`.split(/\s*,\s*/))].join(", "));
}

/**
 * The cache keys `/a/../b` as `/b`, but Hono has routed it as it was sent, so its answer is not that of `/b`.
 * @param {string} url
 */
function hasDotSegments(url) {
  return /^[^?]*(\\|\/(\.|%2e){1,2}(\/|\?|$))/i.test(url);
}

/**
 * Hono throws if it has none, as under `app.request`.
 * @param {import("hono").Context} c
 */
function executionContext(c) {
  try {
    return c.executionCtx;
  } catch {
    return context();
  }
}

/**
 * Once outer middleware has read the body, the handler gets it from Hono's own copy.
 * @param {Request<any, any>} request
 */
function withoutUsedBody(request) {
  const { url, method, headers, cf } = request;
  return request.bodyUsed ? new Request(url, { method, headers, cf }) : request;
}
