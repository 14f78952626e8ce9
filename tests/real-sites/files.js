// Large files at their real size, with default settings: nginx, curl, a video in a browser, and the isolates' memory.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { mkdirSync, readFileSync, statSync, truncateSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { digest, download, serveFile } from "../rig/files.js";
import { until, useRig } from "../rig/index.js";
import { startFleet } from "../soak/fleet.js";
import { folder, freePort, run, serve, useBrowser, useHerdgate } from "./servers.js";
import { webm } from "./webm.js";

const MiB = 1 << 20;
const release = randomBytes(50e6);
mkdirSync(join(folder, "www"));
function publish(name, contents, modified = 1e9) {
  writeFileSync(join(folder, "www", name), contents);
  utimesSync(join(folder, "www", name), modified, modified);
}

const port = await freePort();
const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path tmp;`);
writeFileSync(
  join(folder, "nginx.conf"),
  `daemon off; master_process off; pid nginx.pid; events {}
  http {
    ${temporary.join(" ")}
    types { text/html html; video/webm webm; }
    log_format brief '$uri $body_bytes_sent';
    access_log access.log brief;
    server { listen 127.0.0.1:${port}; root www; expires 1h; }
  }`,
);
await serve("nginx", ["-p", folder, "-c", "nginx.conf", "-e", "stderr"], port);
const { rig, site } = await useHerdgate(port);

/** The bytes of a file that nginx has sent. */
const sent = (name) =>
  readFileSync(join(folder, "access.log"), "utf8")
    .split("\n")
    .filter((line) => line.startsWith(`/${name} `))
    .reduce((sum, line) => sum + Number(line.split(" ")[1]), 0);

test("100 clients over 32 isolates download 50 MB, or seek in it, for one copy", async (t) => {
  const fleet = await useRig({ isolates: 32, dataCentres: 4, gateway: false, upstream: `http://127.0.0.1:${port}` }, t);
  const crowd = (name, headers) => Promise.all(Array.from({ length: 100 }, (_, i) => download(fleet.at(i), `/${name}`, headers)));
  publish("release.bin", release);
  assert.deepEqual(new Set((await crowd("release.bin")).map((reply) => reply.digest)), new Set([digest(release)]));
  await fleet.settle();
  const { fetches, objectFetches, subrequests } = await fleet.counts();
  t.diagnostic(`${sent("release.bin") / release.length} copies in ${fetches} fetches (${objectFetches} by shards); at most ${subrequests} subrequests`);
  assert.ok(sent("release.bin") <= 1.2 * release.length);

  publish("seek.bin", release);
  const parts = await crowd("seek.bin", { range: "bytes=40000000-40999999" });
  assert.deepEqual(new Set(parts.map((reply) => reply.digest)), new Set([digest(release.subarray(40e6, 41e6))]));
  t.diagnostic(`the seek cost ${sent("seek.bin")} bytes`);
  assert.ok(sent("seek.bin") < 12 * MiB);
});

test("a cold range near the end of 500 MB costs one slice", async (t) => {
  publish("small.bin", "small");
  publish("huge.bin", "");
  truncateSync(join(folder, "www/huge.bin"), 500e6);
  await download(rig.at(0), "/small.bin?first");
  const [small, late] = [await download(rig.at(0), "/small.bin"), await download(rig.at(0), "/huge.bin", { range: "bytes=499000000-" })];
  t.diagnostic(`first byte after ${late.firstByte.toFixed(0)} ms, and a small file's after ${small.firstByte.toFixed(0)} ms`);
  assert.deepEqual([late.status, late.digest], [206, digest(Buffer.alloc(1e6))]);
  assert.ok(sent("huge.bin") < 12 * MiB, `${sent("huge.bin")} bytes`);
});

test("curl -C - resumes a download that was cut off", async () => {
  publish("resumed.bin", release);
  const saved = join(folder, "resumed.bin");
  const curl = (...options) => run("curl", ["-sS", "--noproxy", "*", "-o", saved, ...options, `${site}/resumed.bin`]);
  const first = curl("--limit-rate", "4M");
  await until(() => statSync(saved, { throwIfNoEntry: false })?.size > 5 * MiB);
  first.child.kill();
  await assert.rejects(first);
  assert.ok(statSync(saved).size < release.length);
  assert.equal((await curl("-C", "-", "-w", "%{http_code}")).stdout, "206");
  assert.ok(readFileSync(saved).equals(release));
  assert.ok(sent("resumed.bin") <= 1.2 * release.length, `${sent("resumed.bin")} bytes`);
});

test("browsers seek in a video, and nginx sends little of it", async (t) => {
  const newVisitor = await useBrowser();
  publish("index.html", "<!doctype html><video muted></video>");
  const video = await webm(await newVisitor(t), 1200, (second) => (second < 1100 ? "red" : "lime"));
  publish("film.webm", video);
  for (let visitor = 0; visitor < 3; visitor++) {
    const page = await newVisitor(t);
    await page.goto(site);
    const isGreen = await page.evaluate(async () => {
      const player = document.querySelector("video");
      const event = (name) => new Promise((resolve, reject) => ((player[`on${name}`] = resolve), (player.onerror = reject)));
      const colours = [];
      player.src = "/film.webm";
      await event("loadeddata");
      for (const second of [1150, 10]) {
        player.currentTime = second;
        await event("seeked");
        const canvas = new OffscreenCanvas(8, 8).getContext("2d");
        canvas.drawImage(player, 0, 0);
        colours.push(canvas.getImageData(2, 2, 1, 1).data[1] > 128);
      }
      return colours;
    });
    assert.deepEqual(isGreen, [true, false]);
    await page.goto("about:blank");
  }
  t.diagnostic(`nginx sent ${sent("film.webm")} of ${video.length} bytes`);
  assert.ok(video.length > 100e6 && sent("film.webm") < video.length / 2);
});

test("40 stored bodies of 7 MiB go to slow clients at once in under 100 MiB, from the origin and from each tier", async (t) => {
  const fleet = await startFleet({ isolates: 3, dataCentres: 2, gateway: false, patient: true });
  t.after(fleet.close);
  const body = release.subarray(0, 7 * MiB);
  const page = fleet.rig.origin.page(serveFile({ body }));
  const paths = Array.from({ length: 40 }, (_, i) => page.path + i);
  for (const [tier, index] of [["origin", 0], ["shield", 1], ["cache-api", 2]]) {
    if (tier === "shield") for (const path of paths) await download(fleet.rig.at(0), path);
    const fetches = page.calls.length;
    const clients = paths.map((path) => fleet.rig.at(index).open(path, { paused: true }));
    const peaks = [0, 0];
    const sample = async () => {
      for (const [i, gauge] of [fleet.gauges[index], fleet.gauges.at(-1)].entries()) peaks[i] = Math.max(peaks[i], (await gauge.memory()).total);
    };
    const sampleUntil = async (done) => {
      do await sample();
      while (!(await Promise.race([done, Promise.resolve()])));
    };
    await sampleUntil(Promise.all(clients.map(({ head }) => head)));
    for (let i = 0; i < 5; i++) await sample();
    await sampleUntil(Promise.all(clients.map((client) => client.resume().then(() => client.reply))));
    for (const client of clients) assert.ok((await client.reply).body.equals(body));
    t.diagnostic(`from the ${tier}: ${peaks.map((peak) => Math.round(peak / MiB)).join(" MiB in the isolate, and ")} MiB in the objects'`);
    assert.ok(Math.max(...peaks) < 100 * MiB);
    await fleet.rig.settle();
    t.diagnostic(`${page.calls.length - fetches} fetches`);
    if (tier !== "origin") assert.equal(page.calls.length, fetches);
  }
});

test("100 stalled downloads of one file hold under 100 MiB, with every object in one isolate", async (t) => {
  const fleet = await startFleet({ gateway: false, patient: true });
  t.after(fleet.close);
  const page = fleet.rig.origin.page(serveFile({ body: release }));
  for (const _ of ["cold", "copied", "copied whole"]) await download(fleet.rig.at(0), page.path).then(() => fleet.rig.settle());
  await fleet.rig.resetCounts();
  const clients = Array.from({ length: 100 }, () => fleet.rig.at(0).open(page.path, { paused: true, headers: { range: "bytes=4000000-" } }));
  await until(async () => (await fleet.rig.counts()).byPath["/assemble"] === 100, "the assemblers", 30_000);
  let peak = 0;
  for (let i = 0; i < 10; i++) for (const gauge of fleet.gauges) peak = Math.max(peak, (await gauge.memory()).total);
  clients.forEach((client) => client.reset());
  t.diagnostic(`${Math.round(peak / MiB)} MiB`);
  assert.ok(peak < 100 * MiB);
});

test("a client that reads nothing of a shared 24 MiB body with no length holds up nobody, and gets all of it later", async (t) => {
  const fleet = await useRig({}, t);
  const body = release.subarray(0, 24 * MiB);
  const page = fleet.origin.page(serveFile({ body, delay: 1000, headers: { "content-length": undefined, etag: undefined } }));
  const [slow, ...others] = [true, false, false, false].map((paused) => fleet.at(0).open(page.path, { paused }));
  for (const { reply } of others) assert.ok((await reply).body.equals(body));
  t.diagnostic(`the others took ${Math.round((await others[0].reply).ms - 1000)} ms`);
  assert.equal(page.calls.length, 1);
  await slow.resume();
  assert.ok((await slow.reply).body.equals(body));
});
