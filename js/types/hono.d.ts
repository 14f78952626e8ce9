import type { MiddlewareHandler } from "hono";

/**
 * Caches the responses of everything after it, as their `Cache-Control` allows. Middleware before it runs on every
 * request, and its headers stay out of the shared copy.
 *
 * ```ts
 * app.use("/products/*", herdgate());
 * app.get("/products/:id", (c) => c.json(load(c.req.param("id")), 200, { "Cache-Control": "max-age=60" }));
 * ```
 */
export function herdgate(): MiddlewareHandler;
