// Reads by POST.

import assert from "node:assert/strict";
import { test } from "node:test";
import { ask, passLag } from "../admin/operator.js";
import { useRig } from "../rig/index.js";
import { assertAll, hold, stampede, testRuntimeIsQuiet, visit } from "../rig/scenes.js";
import { asLabelled, encode, fresh } from "./common.js";

const rules = [
  { path: "/search/*", cache_post: true, stale_while_revalidate: "1m", bypass_cookies: "admin" },
  { path: "/graphql/*", cache_post: "graphql" },
];
const rig = await useRig({ isolates: 3, patient: true, settings: { beta: 0, rules } });

const JSON_TYPE = { "content-type": "application/json" };
const post = (body, headers) => ({ method: "POST", headers: { ...JSON_TYPE, ...headers }, body: typeof body === "string" ? body : JSON.stringify(body) });
const search = (headers) => rig.origin.page(({ method, body, n }) => fresh(`${method}:${body}:${n}`, headers), "/search");
const graphql = (answer = ({ n }) => ({ data: n })) => rig.origin.page((call) => fresh(JSON.stringify(answer(call)), JSON_TYPE), "/graphql");

async function texts(path, ...inits) {
  const all = [];
  for (const init of inits) all.push((await visit(rig, path, init)).text);
  return all;
}

test("a crowd of equal POSTs costs one fetch, and the body and its type are the key", async () => {
  const page = search();
  assertAll(await stampede(rig, page, 30, post("a")), "POST:a:1");
  assert.equal(page.calls[0].headers["content-length"], "1");
  const others = [post("b"), post("a", { "content-type": "text/plain" }), {}, post(""), post("a", { "transfer-encoding": "chunked" })];
  assert.deepEqual(await texts(page.path, ...others), ["POST:b:2", "POST:a:3", "GET::4", "POST::5", "POST:a:1"]);
});

test("a read by POST is refreshed in the background, served stale on an error, and never conditional", async () => {
  const page = search({ etag: '"a"' });
  await visit(rig, page.path, post("a"));
  await rig.advance(61_000);
  assert.deepEqual(await texts(page.path, post("a"), post("a", { "if-none-match": '"a"' })), ["POST:a:1", "POST:a:2"]);
  assert.equal(page.calls[1].headers["if-none-match"], undefined);
  page.script = { status: 500 };
  await rig.advance(200_000);
  const { text, cache } = await visit(rig, page.path, post("a"));
  assert.deepEqual([text, cache.detail], ["POST:a:2", "stale-if-error"]);
});

test("a purge of the URL or of a tag covers every body", async () => {
  const page = search({ "surrogate-key": "results" });
  const both = async () => (await texts(page.path, post("a"), post("b"))).join(" ");
  assert.equal(await both(), "POST:a:1 POST:b:2");
  for (const [body, expected] of [[{ files: [page.path] }, "POST:a:3 POST:b:4"], [{ tags: ["results"] }, "POST:a:5 POST:b:6"]]) {
    await ask(rig, "purge", body);
    await passLag(rig);
    assert.equal(await both(), expected);
  }
});

test("cookies and credentials count as for a GET, and a read that passes through purges nothing", async () => {
  const page = rig.origin.page(({ headers, body }) => fresh(`${headers.cookie ?? headers["x-auth-token"] ?? "guest"}:${body}`), "/search");
  const inits = [{ cookie: "sid=ann" }, {}, { "x-auth-token": "bob" }, { cookie: "admin=1" }, { cookie: "_ga=1" }].map((headers) => post("a", headers));
  assert.deepEqual(await texts(page.path, ...inits), ["sid=ann:a", "guest:a", "bob:a", "admin=1:a", "guest:a"]);
  assert.equal(page.calls.length, 4);
});

test("a body past 64 KiB passes through whole, with or without a length", async () => {
  const page = rig.origin.page(({ body, headers }) => fresh(`${body.length} ${headers["content-length"]}`), "/search");
  const fits = post("a".repeat(64 << 10));
  await visit(rig, page.path, fits);
  for (const size of [(64 << 10) + 1, 3 << 20]) {
    for (const [headers, length] of [[{}, size], [{ "transfer-encoding": "chunked" }, undefined]]) {
      const { text, cache } = await visit(rig, page.path, post("a".repeat(size), headers));
      assert.deepEqual([text, cache], [`${size} ${length}`, { fwd: "bypass", detail: "body" }]);
    }
  }
  assert.equal((await visit(rig, page.path, fits)).cache.hit, true);
});

test("a POST that stands for another method is a write", async () => {
  const [page, remove] = [search(), post("a", { "x-http-method-override": "DELETE" })];
  assert.deepEqual(await texts(page.path, post("a"), remove, remove, post("a")), ["POST:a:1", "POST:a:2", "POST:a:3", "POST:a:4"]);
  assert.equal(page.calls[1].headers["x-http-method-override"], "DELETE");
});

test("a crowd of GraphQL queries costs one fetch, however they are sent", async () => {
  const query = { query: "query Q { mutation } mutation M { a }", operationName: "Q", variables: { a: 1 } };
  for (const init of [post(query), post([query, query]), post("{ a }", { "content-type": "application/graphql; charset=utf-8" })]) {
    assertAll(await stampede(rig, graphql(), 12, init), '{"data":1}');
  }
});

test("a mutation is never merged or stored, reaches the origin whole, and purges the queries", async () => {
  const [query, mutation] = [{ query: "{ a }" }, { query: "# query\nfragment F on T { a }, mutation{...F}" }];
  for (const [body, search = ""] of [[mutation], [[query, mutation]], [{ query: "subscription { a }" }], [query, "?query=mutation{a}"]]) {
    const [page, init] = [graphql(), post(body)];
    const gate = hold(page);
    const replies = rig.burst(6, page.path + search, init);
    await gate.reached(6);
    gate.open();
    assert.deepEqual((await replies).map(({ cache }) => cache.fwd), Array(6).fill("method"));
    assert.deepEqual([`${page.calls[0].body}`, page.calls[0].headers["content-length"]], [init.body, String(init.body.length)]);
  }
  assert.deepEqual(await texts(graphql().path, post(query), post(query), post(mutation), post(query)), [1, 1, 2, 3].map((n) => `{"data":${n}}`));
});

test("nor is a mutation by GET cached, on a server that runs one", async () => {
  const twice = (parameters) => {
    const url = `${graphql().path}?${new URLSearchParams(parameters)}`;
    return texts(url, {}, {});
  };
  const both = "query Read { a } mutation Write { b }";
  for (const write of [{ query: "mutation { b }" }, { query: both, operationName: "Write" }, [["query", "{ a }"], ["query", "mutation { b }"]]]) {
    assert.deepEqual(await twice(write), ['{"data":1}', '{"data":2}']);
  }
  for (const query of ["query Read { a }", "{ mutation }", "red shoes"]) assert.deepEqual(await twice({ query }), ['{"data":1}', '{"data":1}']);
});

test("a GraphQL answer with errors is its client's alone, compressed or not, by POST or GET", async () => {
  const answer = (n, fails) => JSON.stringify({ data: n, ...(fails && { errors: [{ message: "no" }] }) });
  for (const init of [post({ query: "{ a }" }, { "accept-encoding": "gzip" }), { headers: { "accept-encoding": "gzip" } }]) {
    for (const [fails, coding] of [[true], [true, "gzip"], [false, "gzip"]]) {
      const headers = { ...JSON_TYPE, ...(coding && { "content-encoding": coding }) };
      const page = rig.origin.page(({ n }) => fresh((encode[coding] ?? String)(answer(n, fails)), headers), "/graphql");
      const [first, second] = [await visit(rig, page.path, init), await visit(rig, page.path, init, 1)];
      assert.deepEqual([asLabelled(first), asLabelled(second)], [answer(1, fails), answer(fails ? 2 : 1, fails)]);
      assert.equal(first.cache.detail, fails ? "graphql-errors" : undefined);
    }
  }
});

testRuntimeIsQuiet(rig);
