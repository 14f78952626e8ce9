// A soak that passes means something only if its judge can tell a wrong reply from a right one.

import assert from "node:assert/strict";
import { test } from "node:test";
import { History } from "./history.js";
import { judgeAdmin, judgeRead } from "./judge.js";
import { bodyOf, pageOf } from "./site.js";

const edition = Date.now() - 120_000;
const bytes = (path, changes) => Buffer.concat(bodyOf(pageOf(path), { reader: "anyone", edition, ...changes }));

/** The kind of fault in a memory hit on `path`, after the given changes to it. */
function verdict(path, { read, reply, headers, past } = {}) {
  const history = new History();
  past?.(history);
  const fields = { etag: `"${edition}"`, "x-reader": "anyone", "x-answered": edition, "cache-status": "herdgate", ...headers };
  const hit = { status: 200, headers: fields, cache: { hit: true, ttl: 5 }, complete: true, body: bytes(path), ...reply };
  return judgeRead({ method: "GET", page: pageOf(path), reader: "r1", isolate: 0, sent: Date.now(), ...read }, hit, history)?.[0];
}

const purged = (name, ago, isolate = 1) => (history) => {
  history.change(name, "purge", isolate).done = Date.now() - ago;
};

const CASES = [
  ["a right body", undefined, "/hot/1", {}],
  ["another URL's body", "wrong body", "/hot/1", { reply: { body: bytes("/hot/2") } }],
  ["a body with one byte changed", "wrong body", "/hot/1", { reply: { body: bytes("/hot/1").fill("!", 150, 151) } }],
  ["a short body that passes for whole", "wrong body", "/hot/1", { reply: { body: bytes("/hot/1").subarray(0, 99) } }],
  ["a body cut off for no reason", "cut short", "/hot/1", { reply: { complete: false } }],
  ["another variant", "wrong body", "/vary/1", { read: { language: "l1" }, reply: { body: bytes("/vary/1", { language: "l2" }) } }],
  ["another user's page", "wrong user", "/home/1", { headers: { "x-reader": "r2" } }],
  ["a page purged within the lag", undefined, "/hot/1", { past: purged("hot-1", 1000) }],
  ["a page purged through this isolate", "purged", "/hot/1", { past: purged("/hot/1", 1000, 0) }],
  ["a page purged before the lag", "purged", "/hot/1", { past: purged("everything", 6000) }],
  ["a page past its window", "past its window", "/brief/1", { read: { sent: Date.now() + 3600_000 } }],
  ["a 502 while only KV is down", "5xx", "/hot/1", { reply: { status: 502 }, past: (history) => history.trouble("kv") }],
  ["a 502 while the origin is down", undefined, "/hot/1", { reply: { status: 502 }, past: (history) => history.trouble("origin") }],
];

for (const [name, fault, path, changes] of CASES) {
  test(`${name} is ${fault ? "a violation" : "allowed"}`, () => assert.equal(verdict(path, changes), fault));
}

test("only a counter's read may fail just after the shield is back", () => {
  const [history, back] = [new History(), Date.now() - 10_000];
  history.trouble("shield", 0, back);
  const fault = (method, later) => judgeAdmin({ method, page: { path: "/_herdgate/counters/a" }, sent: back + later }, { status: 503 }, history)?.[0];
  assert.deepEqual([fault("GET", 500), fault("GET", 1500), fault("POST", 500)], [undefined, "5xx", "5xx"]);
});
