// V8 compiles each wasm function when it is first called, which would cost an isolate's first request more CPU
// than the Free plan allows. Start-up has a far larger allowance, so one made-up request runs here.

import { respond } from "./wasm.js";

const headers = { "cache-control": "max-age=60", date: "Thu, 01 Jan 1970 00:00:00 GMT", vary: "accept", etag: '""' };
const env = {
  ORIGIN: { fetch: async () => new Response(null, { headers }) },
  // Start-up allows no I/O, and a credential in the key keeps the entry out of the stores. The real settings
  // differ from these, so the first real request starts a new cache.
  HERDGATE: { key_headers: "authorization", rules: [{ host: "rehearsal.invalid" }] },
};
const request = new Request("https://rehearsal.invalid/", { headers: { authorization: "none", accept: "*/*" } });

respond(request, env, { waitUntil() {} });
