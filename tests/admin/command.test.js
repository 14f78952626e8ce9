// The herdgate command, run as a user runs it: against the rig, and against a mock site where it must misbehave.

import assert from "node:assert/strict";
import { cpSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { after, describe, test } from "node:test";
import { gzipSync } from "node:zlib";
import { barrier, useRig } from "../rig/index.js";
import { Origin } from "../rig/origin.js";
import { versioned, visit } from "../rig/scenes.js";
import { assertFails, folder, herdgate, root } from "./cli.js";
import { LONG, range, sitemap } from "./operator.js";

describe("against a Worker", async () => {
  const rig = await useRig({ settings: { beta: 0, rules: [{ path: "/blog/*", ttl: 60 }] } });
  const { url: site, port } = rig.isolates[0];
  const run = (args, options) => herdgate([...args, "--site", site], options);
  const read = (path) => visit(rig, path, { headers: { host: `127.0.0.1:${port}` } });

  test("purge takes every kind of thing, and finds the site in a URL and the token in .dev.vars", async () => {
    const page = rig.origin.page(versioned(LONG, { "cache-tag": "post" }));
    const cwd = folder({ ".dev.vars": '\ufeffHERDGATE_TOKEN = "rig-token"\r\nOTHER=1\r\n' });
    const cases = [
      [[site + page.path], "1 URL"],
      [["--prefix", site + page.path], "1 prefix"],
      [["--site", `127.0.0.1:${port}/`, "--tag", "home, post", "--key", "k"], "2 tags and 1 key"],
      [["--site", site, "--host", "127.0.0.1"], "1 host"],
      [["--site", site, "--everything"], "everything"],
    ];
    await read(page.path);
    for (const [index, [args, what]] of cases.entries()) {
      const result = await herdgate(["purge", ...args], { cwd, env: { HERDGATE_TOKEN: "" } });
      assert.deepEqual(result, { status: 0, out: `Purged ${what} at ${site}.\n`, err: "" });
      assert.equal((await read(page.path)).text, `v${index + 2}`);
    }
    await run(["purge", page.path, "--soft"]);
    assert.equal((await read(page.path)).cache.detail, "soft-purged");
  });

  test("purge --path takes a path with any query, and no other path", async () => {
    const page = rig.origin.page(versioned(LONG));
    const texts = async () => {
      const all = [];
      for (const rest of ["", "?_rsc=1", "/more"]) all.push((await read(page.path + rest)).text);
      return all;
    };
    assert.deepEqual(await texts(), ["v1", "v2", "v3"]);
    assert.equal((await run(["purge", "--path", page.path])).out, `Purged 1 path at ${site}.\n`);
    assert.deepEqual(await texts(), ["v4", "v5", "v3"]);
    await assertFails(run(["purge", "--path", `${page.path}?any=1`]), 1, /must be a URL or path with no query/);
    assert.equal((await herdgate(["purge", "--path", site + page.path])).err, "");
    assert.deepEqual(await texts(), ["v6", "v7", "v3"]);
  });

  test("purge splits a long list from a pipe", async () => {
    const page = rig.origin.page(versioned(LONG));
    const urls = range(2500, (i) => `${page.path}${i}`);
    const samples = [0, 999, 1000, 2499].map((i) => urls[i]);
    for (const url of samples) await read(url);
    const { purged, ids } = JSON.parse((await run(["purge", "--json"], { input: urls.join("\n") })).out);
    assert.deepEqual([purged, ids.length], [{ files: 2500 }, 3]);
    for (const url of samples) assert.equal((await read(url)).cache.stored, true);
  });

  test("warm fails on a sitemap that only leads back to itself", async () => {
    rig.origin.on("/circle.xml", { status: 301, headers: { location: "/circle.xml" } });
    await assertFails(herdgate(["warm", "--sitemap", `${site}/circle.xml`]), 1, /leads back to itself/);
  });

  test("warm follows a sitemap index, retries a busy origin, and lists what failed", async () => {
    const pages = rig.origin.page(versioned(LONG));
    const busy = rig.origin.page((call) => (call.n === 1 ? { status: 503 } : versioned(LONG)(call)));
    const own = rig.origin.page(versioned("private"));
    rig.origin.on("/index.xml", { body: sitemap(["/a.xml", "/a.xml"].map((path) => site + path), { index: true }) });
    const urls = [...range(10, (i) => `${pages.path}${i}`), busy.path, own.path].map((path) => site + path);
    rig.origin.on("/a.xml", (call) => (call.n === 1 ? { status: 503 } : { body: sitemap(urls) }));
    await read(`${pages.path}0`);

    const { status, out } = await herdgate(["warm", "--sitemap", `${site}/index.xml`]);
    const lines = [`failed  ${site}${own.path}  it is not cacheable (private)`, `Warmed 10 URLs at ${site}; 1 already cached, 1 failed.`];
    assert.deepEqual([status, out], [1, `${lines.join("\n")}\n`]);
    const again = await run(["warm", "--json", ...urls.slice(0, -1)]);
    assert.deepEqual(JSON.parse(again.out), { success: true, site, warmed: 0, already_cached: 11, failed: [] });
    assert.equal(again.status, 0);
  });

  test("stats and inspect are readable, or JSON", async () => {
    const page = rig.origin.page(versioned(undefined, { "cache-tag": "post-1" }), "/blog");
    await read(page.path);
    await read(page.path);
    const { out } = await run(["inspect", page.path, "--probe"]);
    for (const line of [/^Cached, and fresh\./, /Rule +rules\[0\]/, /Tags +post-1/, /Probe +200, cacheable for 60 s/]) {
      assert.match(out, line);
    }
    assert.equal(JSON.parse((await run(["inspect", `${page.path}?a=1&b=%2B`, "--json"])).out).url, `${site}${page.path}?a=1&b=%2B`);
    const { requests } = JSON.parse((await run(["stats", "--json"])).out);
    assert.match((await run(["stats"])).out, new RegExp(`whole fleet[^]*\n  hit +${requests.hit.memory}  memory`));
  });

  test("the Worker's refusals are passed on", async () => {
    await assertFails(run(["stats"], { env: { HERDGATE_TOKEN: "wrong" } }), 1, /refused the token from HERDGATE_TOKEN/);
    await assertFails(run(["purge", "/blog/*"]), 1, /answered 400: .*under prefixes/);
    const { out } = await run(["warm", "https://other.example.test/", "--json"]);
    assert.match(JSON.parse(out).errors[0].message, /other\.example\.test.*but must be/);
  });
});

describe("against a mock site", async () => {
  const mock = new Origin();
  await mock.listen();
  after(() => mock.close());
  const run = (args, options) => herdgate([...args, "--site", mock.url], options);
  const json = (body, status) => ({ status, headers: { "cache-status": "herdgate; detail=admin" }, body: JSON.stringify(body) });
  const progress = (changes) => json({ warmed: 0, already_cached: 0, failed: [], next: [], ...changes });
  const purged = json({ result: { id: "1" } });

  test("a list is read as people save it", async () => {
    const route = mock.on("/_herdgate/purge", purged);
    const cwd = folder({
      "powershell.txt": Buffer.from("\ufeff/a\r\n/é\r\n", "utf16le"),
      "excel.csv": Buffer.from("Titre;Adresse\r\nCaf\xe9;/a\r\nTh\xe9;/%C3%A9\r\n", "latin1"),
    });
    await run(["purge", "--file", "powershell.txt"], { cwd });
    await run(["purge", "--file", "excel.csv", "--column", "adresse"], { cwd });
    await run(["purge", "--lines"], { input: "/map/51,10" });
    assert.deepEqual(route.calls.map(({ body }) => JSON.parse(body).files), [["/a", "/é"], ["/a", "/%C3%A9"], ["/map/51,10"]]);
  });

  test("warm takes a sitemap or an index from a file", async () => {
    const route = mock.on("/_herdgate/warm", progress({ warmed: 1 }));
    const cwd = folder({ "pages.xml.gz": gzipSync(sitemap(["/a?x=1&amp;y=2"])), "index.xml": sitemap(["/s.xml"], { index: true }), "page.xml": "<html/>" });
    await run(["warm", "--sitemap", "pages.xml.gz", "--sitemap", "index.xml", "--concurrency", "1"], { cwd });
    assert.deepEqual(route.calls.map(({ body }) => JSON.parse(body)), [{ sitemap: "/s.xml" }, { files: ["/a?x=1&y=2"] }]);
    await assertFails(run(["warm", "--sitemap", "page.xml"], { cwd }), 1, /page\.xml cannot be used: it is neither/);
  });

  test("a wrong command line or list is named, and nothing is sent", async () => {
    mock.resetCounts();
    const cwd = folder({
      "urls.txt": "/a\nabout.html\n",
      "report.csv": "/a,200\n",
      "report.tsv": "/a\t200\n",
      "latin.txt": Buffer.from("/caf\xe9\n", "latin1"),
      "sitemap.xml": sitemap(["/a"]),
    });
    const cases = [
      [["purge"], 2, /nothing to purge/],
      [["purge", "--tags", "a"], 2, /Unknown option '--tags'\nThe options are --file, .*--tag,/],
      [["purge", "--everything", "/a"], 2, /--everything alone/],
      [["purge", "urls.txt"], 2, /is a file.*--file urls\.txt/],
      [["purge", "--file", "urls.txt"], 1, /urls\.txt, line 2: "about\.html" is not a URL/],
      [["purge", "--file", "report.csv"], 1, /line 1: .* several columns/],
      [["purge", "--file", "report.tsv"], 1, /line 1: .* more than a URL/],
      [["purge", "--file", "latin.txt"], 1, /not UTF-8/],
      [["purge", "--file", "missing.txt"], 1, /cannot read missing\.txt/],
      [["warm", "--file", "sitemap.xml"], 1, /--sitemap/],
      [["warm", "/a", "--concurrency", "0"], 2, /--concurrency is "0"/],
      [["inspect"], 2, /one URL/],
      [["prge"], 2, /"prge" is not a command/],
    ];
    for (const [args, status, cause] of cases) await assertFails(run(args, { cwd }), status, cause);
    await assertFails(run(["stats"], { env: { HERDGATE_TOKEN: "" } }), 2, /no token/);
    await assertFails(herdgate(["purge"], { input: `${mock.url}/a` }), 2, /--site/);
    assert.deepEqual(mock.calls, []);
  });

  test("a site that is not Herdgate, redirects or breaks off is named, and the token stays with it", async () => {
    const route = mock.on("/_herdgate/purge", purged);
    const cases = [
      [{ body: '{"success":true}' }, /status 200, and not as Herdgate does/],
      [{ status: 308, headers: { location: `${mock.url}/moved` } }, /redirects to .*\/moved/],
      [({ response }) => void response.destroy(), /cannot reach http:\/\/127\.0\.0\.1/],
    ];
    mock.resetCounts();
    for (const [script, cause] of cases) {
      route.script = script;
      await assertFails(run(["purge", "/a"]), 1, cause);
    }
    assert.equal(mock.calls.length, cases.length);
  });

  test("a purge that fails half-way says how far it got", async () => {
    mock.on("/_herdgate/purge", ({ n }) => (n === 1 ? purged : json({ errors: [{ message: "down" }] }, 503)));
    await assertFails(run(["purge"], { input: range(1500, (i) => `/${i}`).join("\n") }), 1, /down\nThe first 1,000 of 1,500/);
  });

  test("warm keeps to its concurrency, outlasts an outage, and gives up on a URL after its retries", async () => {
    const gate = barrier();
    const busy = { url: "/busy", kind: "page", reason: "busy", retry: true };
    const route = mock.on("/_herdgate/warm", async ({ n, body }) => {
      if (n === 1) return progress({ failed: [busy], next: range(12, (i) => ({ files: [`/${i}`] })) });
      await gate.wait();
      if (String(body).includes("/busy")) return progress({ failed: [busy] });
      return n === 5 ? { status: 502 } : progress({ warmed: 1 });
    });
    mock.resetCounts();
    const running = run(["warm", "/all", "--concurrency", "3", "--retries", "1", "--json"]);
    await gate.reached(3);
    gate.open();
    const { status, out } = await running;
    assert.partialDeepStrictEqual(JSON.parse(out), { success: false, warmed: 12, failed: [busy] });
    assert.deepEqual([status, mock.peak, route.calls.length], [1, 3, 15]);
  });

  test("terminal escapes from a site or a list stay text", async () => {
    const text = "a\x1b]0;title\x07\x9b2J\u202e\rb";
    mock.on("/_herdgate/warm", progress({ failed: [{ url: text, reason: text }] }));
    mock.on("/_herdgate/purge", json({ errors: [{ message: text }] }, 400));
    mock.on("/_herdgate/inspect", json({ why: text, key: text, key_headers: [], rule: null, variants: [] }));
    const advice = [{ cause: text, names: [text], origin_requests: 1, why: text, setting: text, risk: text, paths: [text] }];
    const costly = [{ path: text, origin_requests: 1, origin_ms: 1, causes: advice }];
    mock.on("/_herdgate/top", json({ totals: { requests: 1, origin_requests: 1, refused: 0 }, hot: [{ url: text, requests: 1 }], costly, advice }));
    mock.on("/_herdgate/doctor", json({ errors: [{ message: text }] }, 503));
    const results = [
      await run(["warm", "/a"]),
      await run(["warm", "/a", "--json"]),
      await run(["purge", "/a"]),
      await run(["purge"], { input: text }),
      await run(["inspect", "/a"]),
      await run(["top"]),
      await run(["doctor"]),
    ];
    for (const { out, err } of results) {
      assert.match(out + err, /a\\u001b\]0;title/);
      assert.doesNotMatch((out + err).replaceAll("\n", ""), /[\p{Cc}\u202e]/u);
    }
    assert.equal(JSON.parse(results[1].out).failed[0].url, text);
  });
});

test("every command has its own help", async () => {
  for (const name of ["purge", "warm", "stats", "top", "dashboard", "inspect", "init", "check", "doctor"]) {
    const { status, out } = await herdgate([name, "--help"]);
    assert.deepEqual([status, out.startsWith(`usage: herdgate ${name} `)], [0, true]);
  }
});

describe("check, from a package installed in a project", () => {
  /** The package's own files without the checkout around them, beside wrangler or not. */
  function install(files, { wrangler = true } = {}) {
    const cwd = folder(files);
    const modules = join(cwd, "node_modules");
    for (const name of ["package.json", "bin", "js", "pkg"]) {
      cpSync(join(root, name), join(modules, "herdgate", name), { recursive: true });
    }
    const { bin, dependencies } = JSON.parse(readFileSync(join(root, "package.json")));
    for (const name of [...Object.keys(dependencies), ...(wrangler ? ["wrangler"] : [])]) {
      mkdirSync(dirname(join(modules, name)), { recursive: true });
      symlinkSync(join(root, "node_modules", name), join(modules, name));
    }
    const program = join(modules, ".bin/herdgate");
    mkdirSync(dirname(program));
    symlinkSync(join("../herdgate", bin.herdgate), program);
    return (...args) => herdgate(["check", ...args], { cwd, program });
  }

  test("judges every environment, or one, in TOML and in JSON with comments", async () => {
    const check = install({
      "wrangler.toml": '\ufeff[vars.HERDGATE]\r\nbeta = 2\r\n[env.bare]\r\n[env.live.vars.HERDGATE]\r\npurge_lagg = "5s"\r\n',
      "other.jsonc": '{ // a comment\n"vars": { "ORIGIN": "ftp://example.test", }, }',
    });
    await assertFails(check(), 1, /wrangler\.toml \[env\.live\]: .*Did you mean purge_lag\?/);
    const { status, out } = await check("--env", "bare");
    assert.match(out, /\[env\.bare\]: the settings are valid\.\n.*inherits no vars.*\n.*HERDGATE_SHIELD is not bound/);
    assert.equal(status, 0);
    await assertFails(check("--env", "prod"), 1, /no environment "prod"\. It has: bare, live/);
    await assertFails(check("other.jsonc"), 1, /other\.jsonc: ORIGIN is "ftp:/);
  });

  test("names what works locally and not on Cloudflare", async () => {
    const rules = Array.from({ length: 200 }, (_, i) => ({ path: `/section-${i}/*`, ttl: 60 }));
    for (const ORIGIN of ["http://192.0.2.1:8080", "https://[2001:db8::1]/"]) {
      const { out } = await install({ "wrangler.json": JSON.stringify({ vars: { ORIGIN, HERDGATE: { rules } } }) })();
      assert.match(out, /HERDGATE is over 5 KB.*\n.*ORIGIN is an IP address/);
    }
  });

  test("warns of a rule that ignores every cookie, and of values with no nodejs_compat, and stops neither", async () => {
    const { status, out } = await install({ "wrangler.toml": 'compatibility_date = "2026-01-01"\n[[vars.HERDGATE.rules]]\nignore_cookies = ["*"]' })();
    assert.match(out, /may not be safe\.\n +Warning: HERDGATE\.rules\[0\]\.ignore_cookies has "\*".*only_cookies[^]*Warning: .*nodejs_compat/);
    assert.equal(status, 0);
  });

  test("refuses a date that is too old, and a shield without SQLite", async () => {
    const check = install({
      "old.toml": 'compatibility_date = "2024-09-23"',
      "kv.toml": 'durable_objects.bindings = [{ name = "HERDGATE_SHIELD", class_name = "S" }]\nmigrations = [{ tag = "v1", new_classes = ["S"] }]',
    });
    await assertFails(check("old.toml"), 1, /compatibility_date 2024-09-23 is too old/);
    await assertFails(check("kv.toml"), 1, /S needs SQLite storage.*new_sqlite_classes, not new_classes/);
  });

  test("passes the repository's own configuration, and says what is missing elsewhere", async () => {
    const { out } = await install({})(root, "--json");
    assert.partialDeepStrictEqual(JSON.parse(out), { success: true });
    assert.doesNotMatch(out, /old code/);
    await assertFails(install({})(), 1, /this folder has none of wrangler\.json/);
    await assertFails(install({ "wrangler.json": "{}" }, { wrangler: false })(), 1, /needs wrangler/);
  });
});
