// The floor: the origin's response from a map, with nothing checked. BODY picks how the bytes are held.
// With LOOKS, it does the least that any cache must before it gives a visitor a page that is not `public`.

import { forward } from "./shared.js";

/** @type {Map<string, { body: BodyInit | null, init: ResponseInit }>} */
const responses = new Map();

/** @param {any} bytes */
function stream(bytes) {
  return new ReadableStream({
    expectedLength: bytes.length,
    start(controller) {
      controller.enqueue(bytes);
      controller.close();
    },
  });
}

/** @param {Request} request */
const isPersonal = ({ headers }) => /auth|token|key|sess/.test([...headers.keys()].join()) || /(^|; )sid=/.test(headers.get("cookie") ?? "");

/** @type {ExportedHandler<import("./shared.js").Env & { BODY: "bytes" | "text" | "stream", LOOKS?: boolean }>} */
export default {
  fetch(request, env) {
    const known = env.LOOKS && isPersonal(request) ? undefined : responses.get(request.url);
    if (known) return new Response(env.BODY === "stream" ? stream(known.body) : known.body, known.init);
    return forward(request, env).then(async (response) => {
      const body = response.status === 304 ? null : await response[env.BODY === "stream" ? "bytes" : env.BODY]();
      const init = { status: response.status, headers: new Headers(response.headers) };
      for (const name of ["connection", "keep-alive", "content-length", "cache-tag"]) init.headers.delete(name);
      responses.set(request.url, { body, init });
      return new Response(body, init);
    });
  },
};
