// The rig, with a gauge on each isolate's real memory.

import { cpSync, mkdtempSync, readdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import { Client } from "../rig/client.js";
import { startRig } from "../rig/index.js";
import { OBJECTS, isolateName } from "../rig/workers.js";

const DIST = fileURLToPath(new URL("../../dist", import.meta.url));

/** Starts a rig on dist/, wrapped in inside.js. Gives `{ rig, gauges, close }`; the objects' gauge is last. */
export async function startFleet(options) {
  const bundle = mkdtempSync(join(tmpdir(), "herdgate-soak-"));
  cpSync(DIST, bundle, { recursive: true });
  const main = readdirSync(DIST).find((file) => file.endsWith(".js"));
  await build({
    entryPoints: [fileURLToPath(new URL("inside.js", import.meta.url))],
    outfile: join(bundle, main),
    alias: { "herdgate-bundle": join(DIST, main) },
    external: ["*.wasm", "cloudflare:*"],
    bundle: true,
    format: "esm",
  });
  process.env.MINIFLARE_WORKERD_V8_FLAGS = "--expose-gc";
  const rig = await startRig({ ...options, bundle, inspect: true }).finally(() => rmSync(bundle, { recursive: true }));
  const names = [...rig.isolates.keys()].map(isolateName).concat(OBJECTS);
  const gauges = await Promise.all(names.map((name) => Gauge.open(rig, name)));
  const close = () => {
    for (const gauge of gauges) gauge.close();
    return rig.close();
  };
  return { rig, gauges, close };
}

class Gauge {
  #rig;
  #client;
  #inspector;

  static async open(rig, name) {
    const gauge = new Gauge();
    gauge.name = name;
    gauge.#rig = rig;
    gauge.#client = new Client(await rig.miniflare.unsafeGetDirectURL(name), rig.options.host);
    gauge.#inspector = await rig.inspector(name);
    return gauge;
  }

  async #get(path) {
    return (await this.#client.fetch(path, { headers: this.#rig.admin })).json();
  }

  /** Bytes of `wasm` memory, JavaScript `heap` and array `buffers` after a collection, and `handles` by class. */
  async memory() {
    // Twice, because what a finalizer lets go of is freed by the next collection.
    await this.#get("/__soak/memory");
    const { wasm, handles } = await this.#get("/__soak/memory");
    const usage = await this.#inspector.call("Runtime.getHeapUsage");
    const heap = usage.usedSize + usage.embedderHeapUsedSize;
    const buffers = usage.backingStorageSize;
    return { wasm, heap, buffers, total: wasm + heap + buffers, handles };
  }

  /** The sizes of the isolate's maps, as it reports them itself. */
  async footprint() {
    return (await this.#get("/_herdgate/stats")).isolate;
  }

  /** How many of an object's rows start with `prefix`. */
  rows(object, prefix) {
    return this.#get(`/__soak/rows?of=${object}&prefix=${prefix}`);
  }

  /** Leaves out of `handles` what the isolate holds now. */
  noteCrash() {
    return this.#get("/__soak/crashed");
  }

  ping() {
    return this.#client.fetch("/__soak/ping");
  }

  close() {
    this.#inspector.close();
    this.#client.disconnect();
  }
}
