// Wraps the production bundle, and shows what its wasm instance and its objects hold.

import { exports } from "./instance.js";
import worker, { HerdgateShield as Shield } from "herdgate-bundle";

/** wasm-bindgen's table of the JavaScript values that Rust holds, counted by class. */
function handles() {
  const table = exports().__wbindgen_externrefs;
  const classes = {};
  for (let i = 0; i < table.length; i++) {
    const value = table.get(i);
    if (value === null || value === undefined) continue;
    const name = typeof value === "object" ? (value.constructor?.name ?? "Object") : typeof value;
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
