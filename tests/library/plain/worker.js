// A Worker at the oldest compatibility date, which has AsyncLocalStorage only with the flag nodejs_compat.

import { Herdgate } from "herdgate";

export { HerdgateShield } from "herdgate";

export default {
  async fetch(request, env, ctx) {
    const read = (key, compute, own = ctx) => new Herdgate(env, own).value(request.url + key, { ttl: 60 }, compute);
    if (request.url.endsWith("/nested")) {
      const nested = await read("outer", async () => (await scheduler.wait(1), read("inner", () => "inner")));
      return Response.json({ nested, process: typeof process });
    }
    let [running, peak] = [0, 0];
    const began = Promise.withResolvers();
    async function row(key) {
      began.resolve();
      peak = Math.max(peak, ++running);
      await read(`${key} part`, () => scheduler.wait(20), { waitUntil: (task) => ctx.waitUntil(task) });
      running--;
    }
    const ask = (key) => read(key, () => row(key));
    await Promise.all([ask("first"), ...["a", "b", "c"].map((key) => began.promise.then(() => ask(key)))]);
    return Response.json({ peak });
  },
};
