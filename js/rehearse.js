// V8 compiles each wasm function when it is first called, which would cost an isolate's first request more CPU
// than the Free plan allows. Start-up has a far larger allowance, so a made-up miss and a hit run here.
// Start-up allows no I/O and no `Response` with a body, so everything that they touch is a stand-in.

import { rehearsalReply, respond } from "./wasm.js";

function page() {
  const chunks = [new Uint8Array(1)].values();
  const headers = { "cache-control": "max-age=60", date: "Thu, 01 Jan 1970 00:00:00 GMT", vary: "accept", etag: '""', "cache-tag": "a" };
  return { status: 200, headers: new Headers(headers), body: { getReader: () => ({ read: async () => chunks.next() }) } };
}

const shield = { fetch: async (/** @type {string} */ url) => ({ arrayBuffer: async () => rehearsalReply(url).buffer }) };
const bindings = {
  ORIGIN: { fetch: async () => page() },
  HERDGATE_KV: { get: async () => null },
  HERDGATE_SHIELD: { idFromName: Object, get: () => shield },
};
// With no host, the request stays out of the Cache API.
const request = { method: "HEAD", url: "/", headers: new Headers({ accept: "*/*" }) };

/**
 * Other settings start a new cache and drop the last, as the first real request will.
 * @param {string} host
 */
async function rehearse(host) {
  const env = { ...bindings, HERDGATE: { rules: [{ host }] } };
  /** @type {Promise<unknown>[]} */
  const work = [];
  const ctx = { waitUntil: (/** @type {Promise<unknown>} */ task) => work.push(task) };
  await respond(request, env, ctx);
  await Promise.all(work);
  await respond(request, env, ctx);
}

rehearse("first.invalid").then(() => rehearse("second.invalid"));
