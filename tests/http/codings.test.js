import assert from "node:assert/strict";
import { after, test } from "node:test";
import { Client } from "../rig/client.js";
import { barrier, useRig } from "../rig/index.js";
import { TEXT, asLabelled, assertHeaders, encode, fresh, herd, visit } from "./common.js";

const rig = await useRig({ isolates: 2, settings: { beta: 0 } });
// Miniflare's `fetch()` asks every http origin for gzip, whatever the Worker set, and decodes any answer that the
// Worker did not accept. Only a service binding brings the Worker other codings.
const bound = await useRig({ via: "service", settings: { beta: 0 } });
const accepting = (codings) => ({ headers: codings === undefined ? {} : { "accept-encoding": codings } });
const coded = (coding, headers) =>
  fresh(encode[coding](TEXT), { "content-encoding": coding, "content-type": "text/html", ...headers });

for (const first of ["gzip", undefined]) {
  test(`a gzip origin is fetched once for leader, waiters and hits when the leader accepts ${first ?? "nothing"}`, async () => {
    const gate = barrier();
    const page = rig.origin.page(() => gate.wait().then(() => coded("gzip", { vary: "Accept-Encoding" })));
    const others = ["gzip", "gzip", undefined, undefined];
    const replies = await herd(rig, page, gate, accepting(first), others.map(accepting));
    replies.push(...(await rig.burst(4, page.path, (i) => accepting(others[i]))));
    assert.deepEqual(replies.map((reply) => reply.headers["content-encoding"]), [first, ...others, ...others]);
    for (const reply of replies) assert.equal(asLabelled(reply), TEXT);
    assert.deepEqual(page.calls.map((call) => call.headers["accept-encoding"]), ["gzip"]);
  });
}

for (const coding of Object.keys(encode)) {
  test(`${coding} bytes go as they are to a client that accepts them, and decoded to any other`, async () => {
    const page = bound.origin.page(coded(coding, { etag: '"a"' }));
    for (const accepted of [coding, `zstd, ${coding.toUpperCase()};q=0.5`, "*"]) {
      const reply = await bound.fetch(page.path, accepting(accepted));
      assertHeaders(reply, { "content-encoding": coding, etag: '"a"', vary: "Accept-Encoding" }, accepted);
      assert.deepEqual(reply.body, encode[coding](TEXT));
    }
    for (const refused of [undefined, "identity", "zstd", `*, ${coding};q=0`]) {
      const reply = await bound.fetch(page.path, accepting(refused));
      assertHeaders(reply, { "content-encoding": undefined, etag: 'W/"a"', vary: "Accept-Encoding" }, refused);
      assert.equal(reply.text, TEXT);
    }
    assert.equal(page.calls.length, 1);
  });
}

test("a client that got a decoded body revalidates by the weak tag that it was given", async () => {
  const page = rig.origin.page(coded("gzip", { etag: '"a"' }));
  const { headers } = await visit(rig, page.path);
  const reply = await rig.fetch(page.path, { headers: { "if-none-match": headers.etag } });
  assert.deepEqual([reply.status, reply.headers.etag], [304, headers.etag]);
});

test("HEAD never announces the compressed length for a decoded body", async () => {
  const page = rig.origin.page(coded("gzip"));
  await visit(rig, page.path);
  assertHeaders(await rig.fetch(page.path, { method: "HEAD" }), { "content-length": undefined, "content-encoding": undefined });
  assertHeaders(await rig.fetch(page.path, { method: "HEAD", ...accepting("gzip") }), {
    "content-length": String(encode.gzip(TEXT).length),
    "content-encoding": "gzip",
  });
});

test("private, marked and bypassed responses are labelled truly too", async () => {
  const page = bound.origin.page(({ headers }) => {
    const coding = Object.keys(encode).find((name) => headers["accept-encoding"] === name);
    return coding ? coded(coding, { "cache-control": "private" }) : fresh(TEXT, { "cache-control": "private" });
  });
  for (const method of ["GET", "POST"]) {
    for (const coding of [undefined, "gzip", "br", undefined]) {
      const reply = await visit(bound, page.path, accepting(coding).headers, { method });
      assert.deepEqual([reply.headers["content-encoding"], asLabelled(reply)], [coding, TEXT], `${method} ${coding}`);
    }
  }
});

test("a compressed body that is damaged breaks off instead of ending cleanly", async () => {
  const page = rig.origin.page(fresh(encode.gzip(TEXT).subarray(0, 60), { "content-encoding": "gzip" }));
  const reply = await visit(rig, page.path);
  assert.ok(!reply.complete || reply.status !== 200, `${reply.status} with ${reply.body.length} bytes`);
});

// `wrangler dev` serves on this port. Like Cloudflare's edge, it rewrites Accept-Encoding and recodes bodies.
const front = new Client(await bound.miniflare.ready, bound.options.host);
after(() => front.disconnect());

for (const coding of ["gzip", "br"]) {
  test(`behind a front that rewrites Accept-Encoding, every client can read a ${coding} entry`, async () => {
    for (const first of [undefined, "gzip", "br"]) {
      const page = bound.origin.page(coded(coding));
      for (const accepted of [first, undefined, "identity", "gzip", "br", "br, gzip", "gzip, deflate, br, zstd"]) {
        const reply = await front.fetch(page.path, accepting(accepted));
        const got = reply.headers["content-encoding"];
        assert.ok(got === undefined || accepted?.includes(got), `${accepted} got ${got}`);
        assert.equal(asLabelled(reply), TEXT, `${accepted} after ${first}`);
      }
      assert.equal(page.calls.length, 1);
    }
  });
}
