// V8 compiles each wasm function when it is first called, which would cost an isolate's first request more CPU
// than the Free plan allows. Start-up has a far larger allowance, so one made-up request runs here.

import { respond } from "./wasm.js";

// A credential in the key keeps the entry in memory, so no store is touched, and start-up allows no I/O.
// The real `env` has another ORIGIN, so nothing of this outlives the first real request.
const env = { ORIGIN: "https://rehearsal.invalid", HERDGATE: { key_headers: "authorization" } };
const headers = { "cache-control": "max-age=60", date: "Thu, 01 Jan 1970 00:00:00 GMT", vary: "accept", etag: '""' };
const request = new Request("https://rehearsal.invalid/", { headers: { authorization: "none", accept: "*/*" } });

respond(request, env, { waitUntil() {} }, () => new Response(null, { headers }));
