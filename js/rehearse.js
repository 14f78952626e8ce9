// V8 compiles each wasm function when it is first called, which would cost an isolate's first request more CPU
// than the Free plan allows. Start-up has a far larger allowance, so made-up misses and hits run here.
// Start-up allows no I/O and no `Response` with a body, so everything that they touch is a stand-in.

/** @typedef {{ respond: (request: any, env: object, ctx: object) => any, rehearsalReply: (env: object, message: Uint8Array) => Uint8Array | undefined }} Wasm */

/** @param {Uint8Array | undefined} bytes */
function body(bytes) {
  const chunks = [bytes].values();
  return { getReader: () => ({ read: async () => chunks.next() }) };
}

const headers = { "cache-control": "max-age=60", date: "Thu, 01 Jan 1970 00:00:00 GMT", vary: "accept", etag: '""', "cache-tag": "a" };
const service = { fetch: async () => ({ status: 200, headers: new Headers(headers), body: body(new Uint8Array(1)) }) };
// With no host, the request stays out of the Cache API.
const request = { method: "HEAD", url: "/", headers: new Headers({ accept: "*/*" }) };

/**
 * Another origin starts a new cache and drops the last, as the first real request will.
 * @param {Wasm} wasm
 * @param {object | string} origin a shard lends the fill for a service binding, and fetches from a URL itself
 */
async function missAndHit({ respond, rehearsalReply }, origin) {
  /** @type {(url: string, init: { body: Uint8Array }) => Promise<object>} */
  const fetch = async (url, init) => {
    const reply = rehearsalReply(env, init.body);
    return url.endsWith("/acquire") ? { status: 202, body: body(reply) } : { arrayBuffer: async () => reply?.buffer };
  };
  const env = { ORIGIN: origin, HERDGATE: { rules: [{ host: "a.invalid" }] }, HERDGATE_SHIELD: { idFromName: Object, get: () => ({ fetch }) } };
  /** @type {Promise<unknown>[]} */
  const work = [];
  const ctx = { waitUntil: (/** @type {Promise<unknown>} */ task) => work.push(task) };
  await respond(request, env, ctx);
  await Promise.all(work);
  const status = (await respond(request, env, ctx)).headers.get("cache-status");
  if (!status.includes("hit")) console.error(`The rehearsal at start-up went wrong, so the first request will be slower: ${status}`);
}

/** @param {Wasm} wasm */
export async function rehearse(wasm) {
  await missAndHit(wasm, service);
  await missAndHit(wasm, "http://origin.invalid");
}
