// The least that JavaScript must do to keep a large file in a Durable Object: one fetch, written to SQLite as it is
// sent on, and read from there the next time. It has no slices, ranges, expiry or coalescing.

import { DurableObject } from "cloudflare:workers";
import { forward } from "./shared.js";

/** @typedef {import("./shared.js").Env & { STORE: DurableObjectNamespace }} Env */

const ROW_BYTES = 256 << 10;

/** @extends {DurableObject<Env>} */
export class Store extends DurableObject {
  /** @param {Request} request */
  async fetch(request) {
    const { sql } = this.ctx.storage;
    sql.exec("CREATE TABLE IF NOT EXISTS chunks (part INTEGER PRIMARY KEY, bytes BLOB)");
    const isStored = sql.exec("SELECT part FROM chunks LIMIT 1").toArray().length > 0;
    const origin = isStored ? undefined : (await forward(request, this.env)).body?.getReader({ mode: "byob" });
    let part = 0;
    const next = async () => {
      if (!origin) return sql.exec("SELECT bytes FROM chunks WHERE part = ?", part++).toArray()[0]?.bytes;
      const { value } = await origin.readAtLeast(ROW_BYTES, new Uint8Array(ROW_BYTES));
      if (!value?.length) return undefined;
      sql.exec("INSERT INTO chunks VALUES (?, ?)", part++, value);
      return value;
    };
    const body = new ReadableStream({
      async pull(controller) {
        const bytes = await next();
        if (bytes) controller.enqueue(new Uint8Array(/** @type {ArrayBuffer} */ (bytes)));
        else controller.close();
      },
    });
    return new Response(body);
  }
}

/** @type {ExportedHandler<Env>} */
export default { fetch: (request, env) => env.STORE.getByName(request.url).fetch(request) };
