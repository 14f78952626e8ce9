// What the Rust crate and the npm package both promise.

import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { barrier, sleep, startRig, until, useRig } from "../rig/index.js";
import { assertAll, gathered, hold, stampede, tally, versioned } from "../rig/scenes.js";
import { built, call, post } from "./fixtures.js";

const HANDLER = { headers: { "x-handler": "1" } };
const BROKEN = { status: 500, body: "the database is down" };

for (const language of ["js", "rust"]) {
  const bundle = await built(`tests/library/${language}`);

  describe(`${language}: 32 isolates`, () => {
    let rig;
    before(async () => (rig = await startRig({ bundle, isolates: 32, dataCentres: 4 })));
    after(() => rig.close());

    /** The answers to calls for one value that were all inside the fleet before its closure ended. */
    async function crowd(route) {
      const gate = hold(route);
      const { replies } = await rig.crowd(96, "/call/value", post({ key: route.path, path: route.path }));
      await gathered(rig, gate);
      gate.open();
      return tally(await replies, (reply) => reply.text);
    }

    test("a cold value is computed once", async () => {
      const route = rig.origin.page(versioned());
      assert.deepEqual(await crowd(route), { '{"value":"v1"}': 96 });
      assert.equal(route.calls.length, 1);
    });

    test("an error reaches everyone, its own caller as it was, and is not stored", async () => {
      const route = rig.origin.page(BROKEN);
      const answer = (own) => JSON.stringify({ error: BROKEN.body, own });
      assert.deepEqual(await crowd(route), { [answer(true)]: 1, [answer(false)]: 95 });
      assert.equal(route.calls.length, 1);

      route.script = { body: "mended" };
      await rig.advance(10_000);
      assert.deepEqual(await call(rig.at(5), "value", { key: route.path, path: route.path }), { value: "mended" });
    });

    test("a cold page runs the handler once", async () => {
      const route = rig.origin.page(versioned("max-age=60"));
      assertAll(await stampede(rig, route, 96, HANDLER), "v1");
      assert.equal(route.calls.length, 1);
    });
  });

  describe(`${language}: two isolates`, () => {
    let rig;
    before(async () => (rig = await startRig({ bundle, isolates: 2, dataCentres: 2, patient: true })));
    after(() => rig.close());

    async function read(route, options, isolate = 0) {
      const answer = await call(rig.at(isolate), "value", { key: route.path, path: route.path, options });
      await rig.settle();
      return answer.value ?? answer;
    }

    test("a value is shared until its ttl ends", async () => {
      const [route, options] = [rig.origin.page(versioned()), { ttl: 600, beta: 0 }];
      assert.deepEqual([await read(route, options), await read(route, options, 1)], ["v1", "v1"]);
      await rig.advance(601_000);
      assert.equal(await read(route, options), "v2");
    });

    test("a hot value is refreshed before it expires, and nobody waits", async (t) => {
      const [route, options] = [rig.origin.page(versioned(undefined, {}, { delay: 100 })), { ttl: 60, beta: 100 }];
      await read(route, options);
      await rig.freeze(t);
      await rig.advance(50_000);
      const gate = hold(route);
      await until(async () => {
        assert.deepEqual(await call(rig, "value", { key: route.path, path: route.path, options }), { value: "v1" });
        return route.calls.length === 2;
      }, "an early refresh");
      gate.open();
      await rig.settle();
      assert.equal(await read(route, options), "v2");
    });

    test("a stale value is served while it is refreshed", async () => {
      const [route, options] = [rig.origin.page(versioned()), { ttl: 60, staleWhileRevalidate: 600 }];
      await read(route, options);
      await rig.advance(61_000);
      assert.deepEqual([await read(route, options), await read(route, options)], ["v1", "v2"]);
    });

    test("a stale value stands in for an error, which is logged", async () => {
      const [route, options] = [rig.origin.page(versioned()), { ttl: 60, staleIfError: 600 }];
      await read(route, options);
      route.script = { status: 500, body: "a hidden error" };
      await rig.advance(61_000);
      assert.equal(await read(route, options), "v1");
      await until(() => rig.warnings.some(({ message }) => message.includes("a hidden error")));
    });

    test("values are purged by key and by tag, everywhere", async () => {
      const [route, options] = [rig.origin.page(versioned()), { ttl: 600, tags: ["stock"] }];
      assert.equal(await read(route, options, 1), "v1");
      await call(rig, "purge", { keys: [route.path] });
      assert.equal(await read(route, options), "v2");
      await call(rig, "purge", { tags: ["stock"] });
      await rig.advance(6000);
      assert.equal(await read(route, options, 1), "v3");
    });

    test("a result chooses its lifetime and its tags, and whether it is stored", async () => {
      const route = rig.origin.page({ body: "0" });
      async function calls() {
        await call(rig, "value", { key: route.path, path: route.path, chosen: true });
        await rig.settle();
        return route.calls.length;
      }
      assert.deepEqual([await calls(), await calls()], [1, 2]);
      route.script = { body: "3000" };
      assert.equal(await calls(), 3);
      await rig.advance(2_000_000);
      assert.equal(await calls(), 3);
      await rig.advance(1_001_000);
      assert.equal(await calls(), 4);
      await call(rig, "purge", { tags: ["3000"] });
      assert.equal(await calls(), 5);
    });

    test("a set is read back at once, beats an earlier closure, and reaches the fleet", async () => {
      const route = rig.origin.page(versioned());
      const peek = async (isolate) => (await call(rig.at(isolate), "peek", { key: route.path })).value;
      assert.equal(await peek(0), null);
      const gate = hold(route);
      const earlier = read(route, {}, 1);
      await gate.reached();
      await call(rig, "set", { key: route.path, value: "set" });
      assert.equal(await peek(0), "set");
      gate.open();
      await earlier;
      await rig.advance(6000);
      assert.deepEqual([await peek(1), await read(route, {}, 1), await read(route), route.calls.length], ["set", "set", "set", 1]);
    });

    test("a large value is set in one isolate, and peeked at and read in a batch in another", async () => {
      const value = "large ".repeat(100_000);
      for (const key of ["large 1", "large 2"]) await call(rig, "set", { key, value });
      const peeked = await call(rig.at(1), "peek", { key: "large 1" });
      const batch = await call(rig.at(1), "values", { keys: ["large 2"], path: rig.origin.page(BROKEN).path });
      assert.ok(peeked.value === value && batch.value?.[0] === value);
    });

    test("50 cold keys are one load and two calls a shard, and are not loaded again meanwhile", async () => {
      const route = rig.origin.page(versioned());
      const keys = (from, to) => Array.from({ length: to - from }, (_, i) => `${route.path} ${from + i}`);
      const values = async (isolate, keys) => (await call(rig.at(isolate), "values", { keys, path: route.path })).value;
      const of = (version, keys) => keys.map((key) => `${key} ${version}`);
      await rig.resetCounts();
      assert.deepEqual(await values(0, keys(0, 50)), of("v1", keys(0, 50)));
      await rig.settle();
      const perShard = Object.entries((await rig.counts()).byObject).filter(([name]) => name.includes("shard"));
      assert.deepEqual(new Set(perShard.map(([, calls]) => calls)), new Set([2]));

      const gate = hold(route);
      const first = values(0, keys(50, 70));
      await gate.reached();
      const second = values(1, keys(40, 80));
      await gate.reached(2);
      gate.open();
      assert.deepEqual(await first, of("v2", keys(50, 70)));
      assert.deepEqual(await second, [...of("v1", keys(40, 50)), ...of("v2", keys(50, 70)), ...of("v3", keys(70, 80))]);
    });

    test("an entry has a status and an age", async () => {
      const { path } = rig.origin.page(versioned());
      async function entry(isolate) {
        const options = { ttl: 600, staleWhileRevalidate: 600, beta: 0 };
        const { value, status, age } = (await call(rig.at(isolate), "entry", { key: path, path, options })).value;
        await rig.settle();
        return `${value} ${status} ${Math.floor(age / 60)} min`;
      }
      assert.equal(await entry(0), "v1 miss 0 min");
      await rig.advance(120_000);
      assert.deepEqual([await entry(0), await entry(1)], ["v1 hit 2 min", "v1 hit 2 min"]);
      await rig.advance(600_000);
      assert.equal(await entry(0), "v1 stale 12 min");
    });

    test("the admin routes can be mounted alone", async () => {
      const [route, options] = [rig.origin.page(versioned()), { ttl: 600 }];
      const purge = (headers) => rig.fetch("/_herdgate/purge", { ...post({ keys: [route.path] }), headers: { "x-admin": "1", ...headers } });
      await read(route, options);
      assert.deepEqual([(await purge()).status, await read(route, options)], [401, "v1"]);
      assert.deepEqual([(await purge(rig.admin)).status, await read(route, options)], [200, "v2"]);
      assert.equal((await rig.fetch(route.path, { headers: { "x-admin": "1" } })).status, 404);
    });

    test("a value whose key is a URL is not that URL's response", async () => {
      const [page, source] = [rig.origin.page(versioned("max-age=60")), rig.origin.page({ body: "value" })];
      const url = `http://${rig.options.host}${page.path}`;
      const value = () => call(rig, "value", { key: url, path: source.path });
      assert.deepEqual(await value(), { value: "value" });
      assert.equal((await rig.fetch(page.path)).text, "v1");
      await call(rig, "purge", { files: [url] });
      assert.deepEqual(await value(), { value: "value" });
      assert.equal((await rig.fetch(page.path)).text, "v2");
      assert.equal(source.calls.length, 1);
    });

    test("counters add up, and a retry with an id counts once", async () => {
      await call(rig.at(0), "increment", { name: "views" });
      for (const isolate of rig.isolates) await call(isolate, "increment", { name: "views", by: 10, id: "once" });
      assert.deepEqual(await call(rig.at(1), "counter", { name: "views" }), { value: 11 });
    });

    test("the proxy and a handler both give hits", async () => {
      for (const init of [{}, HANDLER]) {
        const route = rig.origin.page(versioned("max-age=60"));
        await rig.fetch(route.path, init);
        await rig.settle();
        const { text, cache } = await rig.fetch(route.path, init);
        assert.deepEqual([text, cache.detail], ["v1", "memory"]);
      }
    });

    test("a handler's error goes to its own caller, unless a stale page stands in", async () => {
      const route = rig.origin.page(BROKEN);
      for (const method of ["GET", "POST"]) {
        assert.match((await rig.fetch(route.path, { ...HANDLER, method })).text, /^caught: .*the database is down/);
      }
      route.script = { headers: { "cache-control": "max-age=60" }, body: "page" };
      await rig.fetch(route.path, HANDLER);
      await rig.settle();
      route.script = BROKEN;
      await rig.advance(61_000);
      const { text, cache } = await rig.fetch(route.path, HANDLER);
      assert.deepEqual([text, cache.detail], ["page", "stale-if-error"]);
    });
  });

  describe(`${language}: limits`, () => {
    test("a closure that hangs times out, and the isolate goes on", async (t) => {
      const rig = await useRig({ bundle, settings: { origin: { timeout: "1s" } } }, t);
      const stuck = rig.origin.page(() => new Promise(() => {}));
      const slow = rig.origin.page({ body: "slow", delay: 1200 });
      const patient = call(rig, "value", { key: "slow", path: slow.path, options: { timeout: 60 } });
      const { error } = await call(rig, "value", { key: "stuck", path: stuck.path });
      assert.deepEqual(await patient, { value: "slow" });
      assert.match(error, /not computed within origin\.timeout, which is 1s/);
      assert.equal((await rig.fetch(stuck.path, HANDLER)).status, 504);
      assert.deepEqual(await call(rig, "counter", { name: "alive" }), { value: 0 });
    });

    test("closures keep within max_concurrency", async (t) => {
      const rig = await useRig({ bundle, isolates: 4, settings: { origin: { max_concurrency: 2 } } }, t);
      const { path } = rig.origin.page({ body: "row", delay: 30 });
      assertAll(await rig.burst(12, "/call/value", (i) => post({ key: `row ${i}`, path })), '{"value":"row"}');
      assert.ok(rig.origin.peak <= 2, `${rig.origin.peak} ran at once`);

      let [running, peak] = [0, 0];
      const began = barrier();
      const row = rig.origin.page(async () => {
        began.open();
        peak = Math.max(peak, ++running);
        await sleep(50);
        running--;
        return { body: "row" };
      });
      const started = rig.origin.page(() => began.wait().then(() => ({}))).path;
      const asks = Array.from({ length: 6 }, (_, i) => ({ key: `sibling ${i}`, path: row.path }));
      assert.deepEqual(await call(rig, "siblings", { asks, started }), { value: Array(6).fill("row") });
      assert.ok(peak <= 2, `${peak} siblings in one request ran at once`);
    });

    test("in an app's Durable Object, closures keep within max_concurrency, and nested values take no slot", async (t) => {
      const objects = { HERDGATE_SHIELD: "HerdgateShield", ROOM: "Room" };
      const rig = await useRig({ bundle, objects, settings: { origin: { max_concurrency: 2 } } }, t);
      const [row, part] = [rig.origin.page({ body: "row", delay: 50 }), rig.origin.page({ body: "part" })];
      const inRoom = (room, ask) => rig.fetch("/call/value", { ...post(ask), headers: { "x-room": room } });
      const read = (i) => inRoom(`room ${i % 2}`, { key: `row ${i}`, path: row.path, inner: { key: `part ${i % 3}`, path: part.path } });
      const gate = hold(row);
      const first = read(0);
      await gate.reached();
      const others = [1, 2, 3, 4, 5, 6, 7].map(read);
      await gate.reached(2);
      gate.open();
      assertAll(await Promise.all([first, ...others]), '{"value":["row","part"]}');
      assert.deepEqual([rig.origin.peak, row.calls.length, part.calls.length], [2, 8, 3]);
      assert.deepEqual(await call(rig, "peek", { key: "row 7" }), { value: ["row", "part"] });
    });

    for (const [where, options] of Object.entries({ "another isolate": { isolates: 2 }, "no shield": { shield: false } })) {
      test(`a nested value needs no slot, even if its leader queues for one (${where})`, async (t) => {
        const rig = await useRig({ bundle, ...options, settings: { origin: { max_concurrency: 1 } } }, t);
        const [outer, source] = [rig.origin.page({ body: "outer" }), rig.origin.page({ body: "inner" })];
        const inner = (key) => ({ key, path: source.path });
        const nested = (key) => call(rig.at(0), "value", { key: `outer ${key}`, path: outer.path, inner: inner(key) });
        assert.deepEqual(await nested("alone"), { value: ["outer", "inner"] });

        const gate = hold(outer);
        const holder = nested("queued");
        await gate.reached();
        const queued = call(rig.at(1), "value", inner("queued"));
        await (options.shield === false ? sleep(500) : rig.waiting(1, "/acquire"));
        gate.open();
        assert.deepEqual([await holder, await queued], [{ value: ["outer", "inner"] }, { value: "inner" }]);
      });
    }

    test("with no bindings, values work, and purge and counters say what to add", async (t) => {
      const rig = await useRig({ bundle, shield: false, kv: false }, t);
      const lines = /wrangler\.toml:\n\n\[\[durable_objects\.bindings\]\]\nname = "HERDGATE_SHIELD"/;
      const ask = { key: "k", path: rig.origin.page(versioned()).path };
      assert.deepEqual([await call(rig, "value", ask), await call(rig, "value", ask)], [{ value: "v1" }, { value: "v1" }]);
      await until(() => lines.test(rig.warnings.map(({ message }) => message).join("\n")));
      assert.match((await call(rig, "purge", { tags: ["a"] })).error, lines);
      for (const name of ["increment", "counter"]) assert.match((await call(rig, name, { name: "n" })).error, lines);
    });
  });
}
