// hono/cache, which uses the Cache API.

import { Hono } from "hono";
import { cache } from "hono/cache";
import { forward } from "./shared.js";

/** @type {Hono<{ Bindings: import("./shared.js").Env }>} */
const app = new Hono();
app.get("*", cache({ cacheName: "bench" }), async (c) => {
  const response = await forward(c.req.raw, c.env);
  return new Response(response.body, response);
});

export default app;
