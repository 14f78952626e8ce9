// The npm package behind routes. ../rust has the same ones, so that one set of tests covers both.

import { Herdgate } from "herdgate";
import { checks } from "./checks.js";

export { HerdgateShield } from "herdgate";

class Own extends Error {}

/** The origin's response. Status 500 stands for an error in the caller's code. */
async function origin(env, path) {
  const response = await fetch(env.ORIGIN + path);
  if (response.status === 500) throw new Own(await response.text());
  return response;
}

/** The origin's bytes under a `Content-Encoding`, which is either true of them or left to the runtime to apply. */
async function labelled(env, request) {
  const [coding, encodeBody] = request.headers.get("x-label").split(" ");
  const { body } = await origin(env, new URL(request.url).pathname);
  return new Response(body, { encodeBody, headers: { "cache-control": "max-age=60", "content-encoding": coding } });
}

/** With `chosen`, the origin's text is the value's ttl and its tag. */
function read(method, cache, { key, path, options, inner, chosen }, env, ctx) {
  const choices = chosen && { ttl: Number, tags: (text) => text };
  return cache[method](key, { ttl: 60, staleIfError: 0, ...options, ...choices }, async () => {
    const text = await (await origin(env, path)).text();
    // A `ctx` of its own, so that nothing but the call's place tells that it is nested.
    const nested = () => new Herdgate(env, { waitUntil: (task) => ctx.waitUntil(task) });
    return inner ? [text, await read("value", nested(), inner, env, ctx)] : text;
  });
}

const calls = {
  value: (...call) => read("value", ...call),
  entry: (...call) => read("entry", ...call),
  /** Each value is its key, and then the origin's text. */
  values: (cache, { keys, path }, env) =>
    cache.values(keys, { ttl: 600 }, async (missing) => {
      const text = await (await origin(env, path)).text();
      return missing.map((key) => `${key} ${text}`);
    }),
  peek: (cache, { key }) => cache.peek(key),
  set: (cache, { key, value }) => cache.set(key, value, { ttl: 600 }),
  /** Asks for the first value, and for the others once its callback is under way. */
  async siblings(cache, { asks: [first, ...others], started }, env, ctx) {
    const running = read("value", cache, first, env, ctx);
    await origin(env, started);
    return Promise.all([running, ...others.map((ask) => read("value", cache, ask, env, ctx))]);
  },
  purge: (cache, what) => cache.purge(what),
  increment: (cache, { name, ...step }) => cache.increment(name, step),
  counter: (cache, { name }) => cache.counter(name),
  check: (cache, { name }, env, ctx) => checks[name]({ cache, key: name, env, ctx, Herdgate }),
  many: async (cache, { key, count }) => {
    for (let n = 0; n < count; n++) await cache.value(`${key} ${n}`, { ttl: 60 }, () => n);
  },
  readsThenWrite: async (cache, { url, count }) => {
    const page = () => new Response("page", { headers: { "cache-control": "max-age=60" } });
    for (let n = 0; n < count; n++) await cache.cache(new Request(url + n), page);
    await cache.cache(new Request(url, { method: "POST" }), page);
  },
  /** An array of `size` objects. */
  large: async (cache, { key, size, path }, env) => {
    const compute = async () => (await origin(env, path), Array.from({ length: size }, (_, n) => ({ n })));
    const read = () => cache.value(key, { ttl: 60, beta: 0, frozen: true }, compute);
    const [first, second] = [await read(), await read()];
    return { length: second.length, kept: first === second };
  },
};

async function answer(cache, request, env, ctx) {
  return calls[request.url.match(/\/call\/(\w+)/)[1]](cache, await request.json(), env, ctx).then(
    (value) => Response.json({ value: value ?? null }),
    (error) => Response.json({ error: error.message, own: error instanceof Own }),
  );
}

/** An app's own object, with one cache and one `ctx` for all its requests. */
export class Room {
  #answer;

  constructor(ctx, env) {
    const cache = new Herdgate(env, ctx);
    this.#answer = (request) => answer(cache, request, env, ctx);
  }

  fetch(request) {
    return this.#answer(request);
  }
}

export default {
  async fetch(request, env, ctx) {
    const cache = new Herdgate(env, ctx);
    if (request.headers.has("x-room")) return env.ROOM.getByName(request.headers.get("x-room")).fetch(request);
    if (request.url.includes("/call/")) return answer(cache, request, env, ctx);
    if (request.headers.has("x-admin")) return cache.admin(request);
    if (request.headers.has("x-label")) return cache.cache(request, (sent) => labelled(env, sent));
    if (!request.headers.has("x-handler")) return cache.proxy(request);
    return cache
      .cache(request, (sent) => origin(env, new URL(sent.url).pathname))
      .catch((error) => new Response(`caught: ${error.message}`, { status: 418 }));
  },
};
