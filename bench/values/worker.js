// Every contender of bench/values.js in one isolate. `/?contender=&shape=&count=` reads one value `count` times.

import { cachified } from "@epic-web/cachified";
import { cloudflareKvCacheAdapter } from "cachified-adapter-cloudflare-kv";
import { Herdgate } from "herdgate";
import { createMemoryStorage, defineCachedFunction } from "ocache";
import { call as callRust, hits, initSync } from "./pkg/worker.js";
import module from "./pkg/worker_bg.wasm";

export { HerdgateShield } from "herdgate";

initSync({ module });

const TTL = 3600;

const product = (id) => ({
  id,
  name: `Product number ${id}`,
  price: id + 0.5,
  stocked: id % 2 === 0,
  tags: [`group-${id % 9}`, "sale"],
  about: `The quick brown fox jumps over lazy dog number ${id}.`,
});

const SHAPES = {
  "small object": () => product(1),
  "100 KB of objects": () => Array.from({ length: 620 }, (_, id) => product(id)),
  "100 KB string": () => "0123456789".repeat(10_000),
};

const repeat = (read) => async (call) => {
  for (let i = 0; i < call.count; i++) await read(call);
};

const javascript = (frozen) =>
  repeat(({ env, ctx, key, make }) => new Herdgate(env, ctx).value(key, { ttl: TTL, frozen }, make));

const rust = (shared) => ({ env, ctx, key, make, count }) => hits(env, ctx, key, shared, count, () => JSON.stringify(make()));

// With a key of its own, ocache skips hashing the arguments: its fastest form.
const ocache = defineCachedFunction((call) => call.make(), {
  maxAge: TTL,
  name: "bench",
  getKey: (call) => call.key,
  storage: createMemoryStorage(),
});

const CONTENDERS = {
  "Herdgate, JavaScript": javascript(false),
  "Herdgate, JavaScript, `frozen`": javascript(true),
  "Herdgate, Rust `value`": rust(false),
  "Herdgate, Rust `shared_value`": rust(true),
  "ocache, memory (shares its result)": repeat(ocache),
  "ocache, memory, then `structuredClone`": repeat(async (call) => structuredClone(await ocache(call))),
  "cachified, KV": repeat(({ env, key, make }) => {
    const cache = cloudflareKvCacheAdapter({ kv: env.HERDGATE_KV });
    return cachified({ key, cache, ttl: TTL * 1000, getFreshValue: make });
  }),
};

/** Each gives the size of what it handled. */
const CALLS = {
  values: async (cache, key, size) => (await cache.values(Array.from({ length: size }, (_, i) => `${key}-${i}`), { ttl: TTL }, (keys) => keys)).length,
  set: (cache, key, size) => cache.set(key, "x".repeat(size), { ttl: TTL }).then(() => size),
  peek: async (cache, key) => (await cache.peek(key)).length,
};

export default {
  async fetch(request, env, ctx) {
    const { contender, shape, count, api, call, size, key: name } = Object.fromEntries(new URL(request.url).searchParams);
    if (api === "js") return Response.json(await CALLS[call](new Herdgate(env, ctx), name, Number(size)));
    if (api === "rust") return Response.json(await callRust(env, ctx, call, name, Number(size)));
    if (!contender) return Response.json({ contenders: Object.keys(CONTENDERS), shapes: Object.keys(SHAPES) });
    let computed = 0;
    const make = () => (computed++, SHAPES[shape]());
    const key = `${Object.keys(CONTENDERS).indexOf(contender)}_${Object.keys(SHAPES).indexOf(shape)}`;
    await CONTENDERS[contender]({ env, ctx, key, make, count: Number(count) });
    return Response.json({ computed });
  },
};
