// Tests that need the values themselves, and so run inside workerd. Each has its name as its key.

import assert from "node:assert/strict";

const ttl = "1m";
const miss = () => assert.fail("the callback ran on a hit");

const KEPT = {
  "JSON values": () => ({ list: [1.5, true, null, { "": "é😀" }], big: 2 ** 53, "a.b": [[]] }),
  "text that looks like JSON": () => '{"a":1}',
  "a byte order mark": () => "\ufeffx",
  "an empty string": () => "",
  null: () => null,
  undefined: () => undefined,
  "undefined members": () => ({ a: undefined, b: [undefined, null] }),
  "numbers that JSON lacks": () => [NaN, Infinity, -Infinity, -0, { deep: [-0] }],
  bigints: () => ({ id: -(2n ** 70n) }),
  dates: () => ({ at: new Date(1234), list: [new Date(-1)] }),
  "a lone date": () => new Date(5),
  "lone surrogates": () => ({ "\ud800": "a\udfffb", "\ud801": undefined }),
  "a key named __proto__": () => JSON.parse('{"__proto__":{"a":[1]}}'),
  "a Uint8Array": () => new Uint8Array([9, 0, 255, 9]).subarray(1, 3),
  "no bytes": () => new Uint8Array(),
  "an ArrayBuffer": () => new Uint8Array([1, 2]).buffer,
};

function cycle() {
  const node = { list: [] };
  node.list.push(node);
  return node;
}

const REFUSED = {
  "a Map": [() => ({ users: [{ roles: new Map() }] }), /value\.users\[0\]\.roles is an instance of Map/],
  "a class instance": [() => ({ "the user": new (class User {})() }), /value\["the user"\] is an instance of User/],
  "an array's subclass": [() => new (class Rows extends Array {})(), /value is an instance of Rows/],
  "a function": [() => ({ toJSON: () => 1 }), /value\.toJSON is a function/],
  "a symbol": [() => [Symbol("s")], /value\[0\] is a symbol/],
  "a symbol key": [() => ({ a: { [Symbol("s")]: 1 } }), /value\.a has a symbol as a key/],
  "a cycle": [cycle, /value\.list\[0\] refers to an object that contains it/],
  "an array with holes": [() => ({ a: Object.assign([], { 2: 1 }) }), /value\.a is an array with holes/],
  "an array with properties": [() => Object.assign([1], { count: 1 }), /named properties/],
  "an object with no prototype": [() => Object.groupBy([1], String), /value has no prototype/],
  "nested bytes": [() => ({ photo: new Uint8Array(1) }), /value\.photo .* bytes must be the whole value/],
  "another typed array": [() => new Float32Array(1), /instance of Float32Array/],
  "a missing await": [() => ({ rows: Promise.resolve() }), /value\.rows is an instance of Promise/],
  "endless depth": [() => Array.from({ length: 1e5 }).reduce((inner) => [inner], 0), /nested more than 256 deep/],
  "more than max_object": [() => new Uint8Array(9 << 20), /takes 9437184 bytes, and max_object is 8388608/],
};

const each = (table, title, check) =>
  Object.fromEntries(Object.entries(table).map(([name, row]) => [title(name), (given) => check(given, row)]));

export const checks = {
  ...each(KEPT, (name) => `keeps ${name}`, async ({ cache, key }, make) => {
    assert.deepEqual(await cache.value(key, { ttl }, make), make());
    assert.deepEqual(await cache.value(key, { ttl }, miss), make());
    assert.deepEqual(await cache.value(key, { ttl, frozen: true }, miss), make());
  }),

  ...each(REFUSED, (name) => `refuses ${name}, and stores nothing`, async ({ cache, key }, [make, message]) => {
    await assert.rejects(cache.value(key, { ttl }, make), { message });
    assert.equal(await cache.value(key, { ttl }, () => "next"), "next");
  }),

  async "no caller's change reaches the next"({ cache, key }) {
    const make = () => ({ rows: [{ tags: ["a"] }], at: new Date(1) });
    const original = make();
    const read = () => cache.value(key, { ttl }, () => original);
    const results = [...(await Promise.all([read(), read()])), await read()];
    for (const result of [original, ...results]) {
      assert.deepEqual(result, make());
      result.rows[0].tags.push("b");
      result.at.setTime(2);
    }
    assert.deepEqual(await read(), make());
  },

  async "no caller's change to bytes reaches the next"({ cache, key }) {
    const original = new Uint8Array([1]);
    const read = () => cache.value(key, { ttl, frozen: true }, () => original);
    for (const bytes of [await read(), await read(), original]) bytes[0] = 2;
    assert.deepEqual(await read(), new Uint8Array([1]));
  },

  async "frozen shares one result that cannot be changed, and others still get copies"({ cache, key }) {
    const read = (frozen) => cache.value(key, { ttl, frozen }, () => ({ rows: [{ n: 1 }] }));
    const shared = await read(true);
    assert.equal(await read(true), shared);
    assert.throws(() => (shared.rows[0].n = 2), TypeError);
    const own = await read(false);
    own.rows.push((own.rows[0].n = 2));
    assert.deepEqual(await read(true), { rows: [{ n: 1 }] });
  },

  async "frozen never shares a date"({ cache, key }) {
    const read = () => cache.value(key, { ttl, frozen: true }, () => [new Date(1)]);
    (await read())[0].setTime(2);
    assert.deepEqual(await read(), [new Date(1)]);
  },

  async "whatever a callback throws comes back as it is"({ cache, key }) {
    const hostile = new Proxy({}, { get: () => assert.fail("read") });
    for (const [i, thrown] of [undefined, null, "text", Symbol("s"), Object.create(null), hostile].entries()) {
      const fail = () => {
        throw thrown;
      };
      const [caught] = await cache.value(`${key} ${i}`, { ttl }, fail).then(assert.fail, (error) => [error]);
      assert.ok(caught === thrown, `case ${i}`);
    }
  },

  async "bad arguments are named"({ cache, key, env, ctx, Herdgate }) {
    assert.throws(() => new Herdgate(undefined, ctx), /needs the Worker's env.*new Herdgate\(env, ctx\)/);
    assert.throws(() => new Herdgate(env), /needs the request's ctx/);
    assert.throws(() => new Herdgate(ctx, env), /needs the request's ctx/);
    const cases = [
      [() => cache.value(42, { ttl }, miss), /the key must be a string, not number/],
      [() => cache.value("", { ttl }, miss), /key must be 1 to 16384 bytes/],
      [() => cache.value("a\ud800", { ttl }, miss), /half of a surrogate pair/],
      [() => cache.value(key, miss), /value takes a key, options and a function/],
      [() => cache.value(key, {}, miss), /must be a table with a ttl/],
      [() => cache.value(key, { ttl: "soon" }, miss), /options\.ttl is "soon"/],
      [() => cache.value(key, { ttl, staleWhileRevalidate: Infinity }, miss), /staleWhileRevalidate is "Infinity"/],
      [() => cache.value(key, { ttl, tag: "a" }, miss), /Did you mean tags/],
      [() => cache.value(key, { ttl, tags: ["\ud800"] }, miss), /half of a surrogate pair/],
      [() => cache.value(key, { ttl, beta: -1 }, miss), /options\.beta is -1/],
      [() => cache.purge(), /must be a table/],
      [() => cache.purge({}), /nothing to purge/],
      [() => cache.increment("n", 5), /options is 5, but must be a table/],
      [() => cache.increment("n", { by: NaN }), /options\.by is "NaN"/],
      [() => cache.counter(null), /name must be a string, not null/],
      [() => cache.cache("https://example.test/", miss), /must be a Request/],
      [() => cache.cache(new Request("https://example.test/")), /a function that answers one/],
      [() => cache.cache(new Request("https://example.test/none"), () => "text"), /did not return a Response/],
    ];
    for (const [call, message] of cases) await assert.rejects(call, { message });
  },

  async "a caller that changes the chunks of a large page does not change the next caller's"({ cache }) {
    const page = () => new Response(new Uint8Array(1 << 20).fill(7), { headers: { "cache-control": "max-age=60" } });
    for (let i = 0; i < 4; i++) {
      const response = await cache.cache(new Request("https://example.test/large"), page);
      let length = 0;
      for await (const chunk of response.body) {
        assert.ok(chunk.every((byte) => byte === 7), `call ${i}`);
        length += chunk.fill(0).length;
      }
      assert.equal(length, 1 << 20);
    }
  },

  async "a page that streams is stored as it was sent, whatever its handler and its caller do with the chunks"({ cache }) {
    const { readable, writable } = new TransformStream();
    const [writer, buffer] = [writable.getWriter(), new Uint8Array(2).fill(1)];
    const ask = () => cache.cache(new Request("https://example.test/streamed"), () => new Response(readable, { headers: { "cache-control": "max-age=60" } }));
    writer.write(buffer);
    const reader = (await ask()).body.getReader();
    (await reader.read()).value.fill(0);
    writer.write(buffer.fill(2));
    writer.close();
    for (let read; !(read = await reader.read()).done; ) read.value.fill(0);
    assert.deepEqual([...(await (await ask()).bytes())], [1, 1, 2, 2]);
  },

  async "a handler that is wrapped twice does not wait for itself"({ cache }) {
    const page = () => new Response("page", { headers: { "cache-control": "max-age=60" } });
    const response = await cache.cache(new Request("https://example.test/twice"), (sent) => cache.cache(sent, page));
    assert.equal(await response.text(), "page");
  },
};
