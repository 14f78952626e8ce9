// How fast a large file downloads, beside a Worker that only forwards, and how much CPU that takes.

import { setTimeout as sleep } from "node:timers/promises";
import { say } from "../scripts/lib/process.js";
import { using } from "./contenders.js";
import { cpuDuring } from "./profile.js";
import { median, percent } from "./report.js";

const { download, serveFile } = await import(String(new URL("../tests/rig/files.js", import.meta.url)));

const SIZE = 50e6;
const RUNS = 5;
const ORIGINS = { "50 ms, 25 MB/s a connection": { delay: 50, rate: 25e6 }, "50 ms, 100 MB/s": { delay: 50, rate: 100e6 }, "No delay or limit": {} };
/** With no shield, the isolate fetches its slices itself. @type {[label: string, size: number, shield: boolean][]} */
const CPU_CASES = [["50 MB", SIZE, true], ["200 MB", 4 * SIZE, true], ["20 MB, no shield", 20e6, false]];

/**
 * The median MB/s of the first download of a file, of the second, and so on.
 * @param {string} name
 * @param {object} origin
 * @param {number} readers
 */
function speeds(name, origin, readers) {
  return using(name, { bare: true, cacheApi: false }, async (rig) => {
    rig.origin.on("/*", serveFile({ body: Buffer.alloc(SIZE, "herdgate"), ...origin }));
    const times = Array.from({ length: readers }, () => /** @type {number[]} */ ([]));
    for (let run = 0; run <= RUNS; run++) {
      for (const each of times) {
        const { length, ms } = await download(rig.at(0), `/${run}`);
        if (length !== SIZE) throw new Error(`${name} sent ${length} bytes`);
        // The first run starts the objects.
        if (run > 0) each.push(ms);
      }
    }
    return times.map((each) => SIZE / 1000 / median(each));
  });
}

/**
 * The median milliseconds for 1,000 bytes from a cold URL: a whole small file, and a range near the end of each large one.
 * @param {string} name
 */
function seeks(name) {
  return using(name, { bare: true }, async (rig) => {
    const medians = [];
    for (const size of [1000, 50e6, 500e6]) {
      rig.origin.on(`/${size}/*`, serveFile({ body: Buffer.alloc(size), delay: 50 }));
      const headers = size > 1000 ? { range: `bytes=${size - 5000}-${size - 4001}` } : {};
      const times = [];
      for (let run = 0; run < 21; run++) {
        const { body, ms } = await rig.fetch(`/${size}/${run}`, { headers });
        if (body.length !== 1000) throw new Error(`${name} sent ${body.length} bytes`);
        times.push(ms);
      }
      medians.push(median(times));
    }
    return [name === "forward" ? "Forwarding" : name, ...medians];
  });
}

/**
 * The isolate's median CPU for the first download of a file, the second and the third. The profiler samples by the wall
 * clock, so the origin is slow enough to leave it a core.
 * @param {number} size
 * @param {boolean} shield
 */
function cpu(size, shield) {
  return using("Herdgate", { bare: true, inspect: true, shield }, async (rig) => {
    rig.origin.on("/*", serveFile({ body: Buffer.alloc(size, "herdgate"), rate: 10e6 }));
    const times = /** @type {number[][]} */ ([[], [], []]);
    for (let run = 0; run < 9; run++) {
      // A copy to the data centre goes on after the response.
      for (const each of times) each.push(await cpuDuring(rig, () => download(rig.at(0), `/${run}`).then(() => sleep(300))));
    }
    return times.map(median);
  });
}

/** @returns {Promise<import("./report.js").Table[]>} */
export async function files() {
  /** @type {(string | number)[][]} */
  const rows = [["Origin", "Forwarding, MB/s", "Herdgate, cold", "Second", "Third", "Bare store, cold", "Stored"]];
  for (const [label, origin] of Object.entries(ORIGINS)) {
    say(`files: ${label}`);
    const [forward] = await speeds("forward", origin, 1);
    const others = [...(await speeds("Herdgate", origin, 3)), ...(await speeds("store", origin, 2))];
    rows.push([label, forward, ...others.map((speed) => percent(speed / forward))]);
  }
  for (const [label, size, shield] of CPU_CASES) {
    say(`files: CPU, ${label}`);
    rows.push([`The isolate's CPU: ${label}`, "", ...(await cpu(size, shield)).map((ms) => `${ms.toFixed(1)} ms`), "", ""]);
  }
  const heading = ["Milliseconds for 1,000 cold bytes", "A small file", "Near the end of 50 MB", "Of 500 MB"];
  return [{ name: "files", rows }, { name: "seeks", rows: [heading, await seeks("forward"), await seeks("Herdgate")] }];
}
