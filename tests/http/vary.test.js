import assert from "node:assert/strict";
import { test } from "node:test";
import { useRig } from "../rig/index.js";
import { versioned } from "../rig/scenes.js";
import { fresh, visit } from "./common.js";

const rig = await useRig({ settings: { beta: 0 } });
const varying = (vary) => rig.origin.page(versioned("max-age=60", { vary }));

test("requests share a variant only if the origin cannot tell them apart", async () => {
  for (const [name, first, second, shared] of [
    ["accept-language", "en-GB, de;q=0.5", "en-gb,DE; q=0.5", true],
    ["accept-language", "en, de", "de, en", false],
    ["x-list", "a, b", ["a", "b"], true],
    ["x-list", "a", "A", false],
    ["x-list", "", undefined, false],
    ["cookie", "theme=dark", "_ga=1; theme=dark; _gid=2", true],
    ["cookie", "theme=dark", "theme=light", false],
    ["accept-encoding", "gzip", "br", true],
    ["x-forwarded-host", "one.test", "two.test", true],
  ]) {
    const page = varying(name.toUpperCase());
    const ask = async (value) => (await visit(rig, page.path, value === undefined ? {} : { [name]: value })).text;
    const expected = ["v1", shared ? "v1" : "v2", "v1"];
    assert.deepEqual([await ask(first), await ask(second), await ask(first)], expected, `${name}: ${first} and ${second}`);
  }
});

test("Vary: X-Forwarded-For follows the address that the origin was given", async () => {
  const page = rig.origin.page(({ headers }) => fresh(headers["x-forwarded-for"], { vary: "X-Forwarded-For" }));
  for (const address of ["192.0.2.1", "192.0.2.2", "192.0.2.1"]) {
    assert.equal((await visit(rig, page.path, { "cf-connecting-ip": address })).text, address);
  }
  assert.equal(page.calls.length, 2);
});

test("a URL keeps at most 32 variants in memory, and every one is answered rightly", async () => {
  const page = rig.origin.page(({ headers }) => fresh(headers["x-n"], { vary: "X-N" }));
  const ask = (n) => visit(rig, page.path, { "x-n": n });
  for (let n = 0; n < 33; n++) assert.equal((await ask(n)).text, String(n));
  assert.equal((await ask(1)).cache.detail, "memory");
  const oldest = await ask(0);
  assert.equal(oldest.text, "0");
  assert.notEqual(oldest.cache.detail, "memory");
});

test("an origin may start and stop varying", async () => {
  const page = rig.origin.page(fresh("same"));
  const both = async () => [(await visit(rig, page.path, { rsc: "1" })).text, (await visit(rig, page.path)).text];
  assert.deepEqual(await both(), ["same", "same"]);
  page.script = ({ headers }) => fresh(headers.rsc ? "data" : "html", { vary: "RSC" });
  await rig.advance(61_000);
  assert.deepEqual(await both(), ["data", "html"]);
  page.script = fresh("same again");
  await rig.advance(61_000);
  assert.deepEqual(await both(), ["same again", "same again"]);
  assert.equal(page.calls.length, 4);
});
