// Wraps the production bundle, and shows what its wasm instance and its objects hold.

import { exports } from "./instance.js";
import worker, { HerdgateShield as Shield } from "herdgate-bundle";

/** What Rust held when the objects crashed. The runtime never drops the calls that they were in the middle of. */
let orphans = new WeakSet();

/** wasm-bindgen's table of the JavaScript values that Rust holds. */
function held() {
  const table = exports().__wbindgen_externrefs;
  return Array.from({ length: table.length }, (_, i) => table.get(i)).filter((value) => value !== null && value !== undefined);
}

/** An entry in memory keeps the head of its hits as a `Response` with no body. */
const isPreparedHit = (value) => value instanceof Response && !value.body && value.headers.get("cache-status")?.endsWith("detail=memory");

/** Those that are no orphans, counted by class. */
function handles() {
  const classes = {};
  for (const value of held().filter((each) => !orphans.has(each))) {
    const name = isPreparedHit(value) ? "prepared" : typeof value === "object" ? (value.constructor?.name ?? "Object") : typeof value;
    classes[name] = (classes[name] ?? 0) + 1;
  }
  return classes;
}

export default {
  fetch(request, env, ctx) {
    if (!request.url.includes("/__soak/")) return worker.fetch(request, env, ctx);
    const { pathname, searchParams } = new URL(request.url);
    if (pathname === "/__soak/ping") return new Response();
    if (pathname === "/__soak/rows") return env.HERDGATE_SHIELD.getByName(searchParams.get("of")).fetch(request);
    if (pathname === "/__soak/crashed") orphans = new WeakSet(held().filter((value) => Object(value) === value));
    globalThis.gc();
    return Response.json({ wasm: exports().memory.buffer.byteLength, handles: handles() });
  },
};

export class HerdgateShield extends Shield {
  #sql;

  constructor(state, env) {
    super(state, env);
    this.#sql = state.storage.sql;
  }

  fetch(request) {
    if (!request.url.includes("/__soak/")) return super.fetch(request);
    const prefix = new URL(request.url).searchParams.get("prefix");
    const isEmpty = this.#sql.exec("SELECT 1 FROM sqlite_master WHERE name = 'rows'").toArray().length === 0;
    const query = "SELECT count(*) AS n FROM rows WHERE key GLOB ?";
    return Response.json(isEmpty ? 0 : this.#sql.exec(query, `${prefix}*`).one().n);
  }
}
