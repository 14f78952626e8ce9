// The bundle's size, and the CPU of a new isolate's first request.

import { execFileSync } from "node:child_process";
import { cpSync, readFileSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { build } from "esbuild";
import { root, say } from "../scripts/lib/process.js";
import { targetDir } from "../scripts/lib/stamp.js";
import { page, using } from "./contenders.js";
import { pause } from "./latency.js";
import { median } from "./report.js";

/** @typedef {import("./contenders.js").Rig} Rig */

const DIST = join(root, "dist");

/** The processes of workerd that this one has started. */
const workerds = () => execFileSync("pgrep", ["-P", String(process.pid), "workerd"], { encoding: "utf8" }).trim().split("\n");

/**
 * The CPU time so far of a process's main thread, in milliseconds.
 * @param {string} pid
 */
const cpu = (pid) => Number(readFileSync(`/proc/${pid}/schedstat`, "utf8").split(" ")[0]) / 1e6;

/** The production bundle, with workers/apart.js as its entry. */
async function buildApart() {
  const folder = join(targetDir, "bench/apart");
  rmSync(folder, { recursive: true, force: true });
  cpSync(DIST, folder, { recursive: true, filter: (file) => !file.endsWith(".js") });
  const [entryPoints, outfile] = [[join(root, "bench/workers/apart.js")], join(folder, "worker.js")];
  await build({ entryPoints, outfile, bundle: true, format: "esm", external: ["*.wasm", "cloudflare:*"], alias: { "herdgate/worker": join(DIST, "worker.js") } });
  return outfile;
}

/**
 * The CPU of each of a new isolate's first two misses, and of another's first plain forward, in a process that has served other isolates.
 * @param {Rig} elsewhere runs the objects
 * @param {string} bundle
 * @param {number} run
 */
async function firstMisses(elsewhere, bundle, run) {
  const others = workerds();
  const shield = await elsewhere.miniflare.getDurableObjectNamespace("HERDGATE_SHIELD");
  return using("Herdgate", { bundle, bare: true, isolates: 3, shield: false, kv: false }, async (rig) => {
    rig.origin.on("/*", page(2048, 3600));
    rig.origin.on("/shield/*", async (/** @type {{ path: string, body: Buffer }} */ { path, body }) => {
      const reply = await shield.getByName(path).fetch("https://shield.invalid/", { method: "POST", body });
      return { body: Buffer.from(await reply.arrayBuffer()) };
    });
    for (let i = 0; i < 20; i++) await rig.at(0).fetch("/forward");
    const [pid] = workerds().filter((each) => !others.includes(each));
    /** @type {number[]} */
    const times = [];
    const timed = async (/** @type {number} */ isolate, /** @type {string} */ path) => {
      const before = cpu(pid);
      const reply = await rig.at(isolate).fetch(path);
      for (let i = 0; i < 10; i++) await pause();
      times.push(cpu(pid) - before);
      return reply;
    };
    for (const path of [`/first/${run}`, `/second/${run}`]) {
      const { cache } = await timed(1, path);
      if (!cache.stored || JSON.stringify(rig.warnings).includes("herdgate")) throw new Error(`the miss went wrong: ${JSON.stringify([cache, rig.warnings])}`);
    }
    await timed(2, "/forward");
    return times;
  });
}

/** @returns {Promise<import("./report.js").Table>} */
export async function startup() {
  say("start-up");
  const files = readdirSync(DIST).map((file) => readFileSync(join(DIST, file)));
  const rows = [["", "Measured"], ["Production bundle, gzipped", `${Math.round(gzipSync(Buffer.concat(files)).length / 1000)} KB`]];
  if (process.platform !== "linux") return { name: "startup", rows };
  const bundle = await buildApart();
  const runs = await using("Herdgate", { bare: true }, async (elsewhere) => {
    const times = [];
    for (let run = 0; run < 11; run++) times.push(await firstMisses(elsewhere, bundle, run));
    return times;
  });
  for (const [i, which] of ["first miss", "second miss", "first request, if it only forwards"].entries()) {
    rows.push([`CPU of a new isolate's ${which}`, `${median(runs.map((times) => times[i])).toFixed(1)} ms`]);
  }
  return { name: "startup", rows };
}
