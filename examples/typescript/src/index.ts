// A shop's bestsellers: a slow D1 query that runs once a minute for the whole world, and a view counter.

import { Herdgate } from "herdgate";

export { HerdgateShield } from "herdgate";

interface Env {
  DB: D1Database;
}

interface Product {
  product: string;
  sold: number;
}

async function slowQuery(db: D1Database): Promise<Product[]> {
  const sql = "SELECT product, SUM(quantity) AS sold FROM orders GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 5";
  return (await db.prepare(sql).all<Product>()).results;
}

export default {
  async fetch(request, env, ctx) {
    const cache = new Herdgate(env, ctx);
    switch (`${request.method} ${new URL(request.url).pathname}`) {
      case "GET /": {
        const bestsellers = await cache.value("bestsellers", { ttl: "1m", tags: ["orders"] }, () => slowQuery(env.DB));

        // The reader does not wait for the count to be durable.
        ctx.waitUntil(cache.increment("views"));
        return Response.json({ bestsellers, views: await cache.counter("views") });
      }
      case "POST /orders":
        await env.DB.prepare("INSERT INTO orders (product, quantity) VALUES ('product-1', 1)").run();
        await cache.purge({ tags: ["orders"] });
        return new Response(null, { status: 201 });
      default:
        return new Response("Not Found", { status: 404 });
    }
  },
} satisfies ExportedHandler<Env>;
