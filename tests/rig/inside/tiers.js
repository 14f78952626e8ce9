// Counts and switches for the Cache API and for calls to Durable Objects.

import { env } from "cloudflare:workers";
import { count, tally, through, wrap } from "./state.js";

const CACHE_COUNTERS = { match: "cacheReads", put: "cacheWrites", delete: "cacheDeletes" };

/** Miniflare's own Cache API, with a separate set of names for each data centre. */
export function watchCaches() {
  const open = caches.open.bind(caches);
  const watch = (cache, name) => {
    for (const [method, counter] of Object.entries(CACHE_COUNTERS)) {
      wrap(cache, method, (_, ...args) => {
        count(counter);
        return through("cacheApi", async () => (await open(`${env.RIG.dataCentre}/${name}`))[method](...args));
      });
    }
    return cache;
  };
  watch(caches.default, "default");
  wrap(caches, "open", async (_, name) => watch(await open(name), `named/${name}`));
}

export function watchNamespace(namespace) {
  const watch = (original, ...args) => {
    const stub = original(...args);
    wrap(stub, "fetch", (send, input, init) => {
      const { pathname } = new URL(input.url ?? input);
      count(JSON.stringify([stub.name ?? String(stub.id), pathname]), 1, tally.calls);
      // Built now, so that a delayed call sends the bytes that it was given.
      const request = new Request(input, init);
      return through("shield", () => send(request));
    });
    return stub;
  };
  wrap(namespace, "get", watch);
  wrap(namespace, "getByName", watch);
}
