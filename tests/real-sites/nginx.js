// nginx serving static files, through Herdgate with default settings, and with a recipe where nginx gives no lifetime.

import assert from "node:assert/strict";
import { mkdirSync, readFileSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { TEXT, asLabelled } from "../http/common.js";
import { recipe } from "../http/recipe.js";
import { sleep, until } from "../rig/index.js";
import { testCrowd } from "./crowd.js";
import { folder, freePort, serve, useBrowser, useHerdgate } from "./servers.js";

/** A silent WAV file at 176,400 bytes a second. */
function wav(seconds) {
  const file = Buffer.alloc(44 + seconds * 176_400);
  file.write("RIFF....WAVEfmt ");
  file.write("10000000" + "0100" + "0200" + "44ac0000" + "10b10200" + "0400" + "1000", 16, "hex");
  file.write("data", 36);
  file.writeUInt32LE(file.length - 8, 4);
  file.writeUInt32LE(file.length - 44, 40);
  return file;
}

const PAGES = Array.from({ length: 8 }, (_, i) => `/page-${i}.html`);
const FILES = {
  ...Object.fromEntries(PAGES.map((path) => [path, `<!doctype html><h1>Hello guest</h1><p>${TEXT}`])),
  "index.html": `<!doctype html><link rel=stylesheet href=style.css><h1>Plain</h1><p>${TEXT}<script src=app.js></script>`,
  "style.css": `h1 { color: rgb(1, 2, 3) } /* ${TEXT} */`,
  "app.js": `document.querySelector("h1").textContent = "Scripted"; // ${TEXT}`,
  "docs/index.html": "<!doctype html><h1>Docs</h1>",
  "brief.txt": TEXT,
  "short.wav": wav(10),
  "long.wav": wav(600),
};
mkdirSync(join(folder, "www/docs"), { recursive: true });
for (const [name, contents] of Object.entries(FILES)) {
  writeFileSync(join(folder, "www", name), contents);
  utimesSync(join(folder, "www", name), 1e9, 1e9);
}

const [port, silent, noCache] = [await freePort(), await freePort(), await freePort()];
const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path tmp;`);
writeFileSync(
  join(folder, "nginx.conf"),
  `daemon off; master_process off; pid nginx.pid; events {}
  http {
    ${temporary.join(" ")}
    types { text/html html; text/css css; text/javascript js; text/plain txt; audio/wav wav; }
    log_format brief '$uri $status $http_range';
    access_log access.log brief;
    gzip on; gzip_vary on; gzip_types text/css text/javascript text/plain;
    server { listen 127.0.0.1:${port}; root www; expires 1h; location = /brief.txt { expires 2s; } }
    server { listen 127.0.0.1:${silent}; root www; }
    server { listen 127.0.0.1:${noCache}; root www; add_header Cache-Control no-cache; }
  }`,
);
await serve("nginx", ["-p", folder, "-c", "nginx.conf", "-e", "stderr"], port);
const { rig, site } = await useHerdgate(port);
const newVisitor = await useBrowser();

const settings = await recipe("A site with no sign-in");
const CROWDED = [
  ["states no lifetime", await useHerdgate(silent, settings), 'ttl = "5m"'],
  ["says no-cache", await useHerdgate(noCache, settings), 'force_ttl = "1m"'],
];
for (const [what, herdgate, setting] of CROWDED) {
  describe(`a site that ${what}`, () => testCrowd(herdgate, newVisitor, { pages: PAGES, suggestion: { setting } }));
}

/** What nginx has answered for a path, as "status range". */
const logged = (path) =>
  readFileSync(join(folder, "access.log"), "utf8")
    .split("\n")
    .filter((line) => line.startsWith(`${path} `))
    .map((line) => line.slice(path.length + 1));

test("two browsers get a compressed page, its style and its script from one fetch each", async (t) => {
  for (const expected of [/stored/, /hit/]) {
    const page = await newVisitor(t);
    const headers = (await page.goto(site)).headers();
    assert.match(headers["cache-status"], expected);
    assert.equal(headers["content-encoding"], "gzip");
    const heading = await page.locator("h1").evaluate((h1) => [h1.textContent, getComputedStyle(h1).color]);
    assert.deepEqual(heading, ["Scripted", "rgb(1, 2, 3)"]);
    await page.reload();
  }
  for (const path of ["/index.html", "/style.css", "/app.js"]) assert.deepEqual(logged(path), ["200 -"], path);
});

test("nginx's redirect to a folder stays on the public host", async (t) => {
  const page = await newVisitor(t);
  await page.goto(`${site}/docs`);
  assert.deepEqual([page.url(), await page.textContent("h1")], [`${site}/docs/`, "Docs"]);
});

test("nginx's ETags work in both directions, compressed or not", async () => {
  for (const headers of [{ "accept-encoding": "gzip" }, {}]) {
    const reply = await rig.fetch("/brief.txt", { headers });
    assert.equal(asLabelled(reply), TEXT);
    assert.equal((await rig.fetch("/brief.txt", { headers: { ...headers, "if-none-match": reply.headers.etag } })).status, 304);
  }
  await sleep(2100);
  assert.equal((await rig.fetch("/brief.txt")).text, TEXT);
  await until(() => logged("/brief.txt").includes("304 -"), "a revalidation");
  writeFileSync(join(folder, "www/brief.txt"), "changed");
  await until(async () => (await rig.fetch("/brief.txt")).text === "changed", "the new file");
});

test("a range of a file that nginx compresses is a range of the file", async () => {
  const reply = await rig.fetch("/app.js", { headers: { range: "bytes=0-7" } });
  assert.deepEqual([reply.status, reply.text], [206, "document"]);
});

for (const [file, second, stored] of [["short.wav", 8, true], ["long.wav", 550, false]]) {
  test(`a browser seeks in media that is ${stored ? "stored whole" : "kept in slices"}`, async (t) => {
    const page = await newVisitor(t);
    await page.goto(`${site}/docs/`);
    const position = await page.evaluate(async ([url, to]) => {
      const audio = new Audio(url);
      const event = (name) => new Promise((resolve, reject) => ((audio[`on${name}`] = resolve), (audio.onerror = reject)));
      await event("loadedmetadata");
      audio.currentTime = to;
      await event("seeked");
      return audio.currentTime;
    }, [`/${file}`, second]);
    assert.equal(position, second);
    await page.goto("about:blank");
    if (stored) assert.deepEqual(logged(`/${file}`), ["200 -"]);
    else await until(() => logged(`/${file}`).some((line) => /^206 bytes=\d{8}/.test(line)), "a late range");
  });
}
