// Turns the rig's options into Miniflare's list of workers.

import { readFileSync, readdirSync, statSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { placeOf } from "./regions.js";

export const OBJECTS = "objects";
export const isolateName = (i) => `isolate-${i}`;

const esm = (contents) => ({ type: "esm", contents });
const mapValues = (object, change) =>
  Object.fromEntries(Object.entries(object).map(([name, value]) => [name, change(value)]));
const variable = (value) => ({ type: typeof value === "string" ? "text" : "json", value });
const external = (url) => ({ type: "external", address: new URL(url).host, http: {} });
const inside = (file) => esm(readFileSync(new URL(`inside/${file}`, import.meta.url), "utf8"));

function bundleManifest(path) {
  const isFolder = statSync(path).isDirectory();
  const folder = isFolder ? path : dirname(path);
  const files = readdirSync(folder);
  const mainModule = isFolder ? files.find((file) => /\.m?js$/.test(file)) : basename(path);
  const modules = { [mainModule]: esm(readFileSync(join(folder, mainModule), "utf8")) };
  for (const file of files.filter((name) => name.endsWith(".wasm"))) {
    modules[file] = { type: "wasm", contents: new Uint8Array(readFileSync(join(folder, file))) };
  }
  return { mainModule, modules };
}

function instrumented({ mainModule, modules }, classNames) {
  // The probe comes first, so that it has patched the globals before the bundle runs.
  const entry = [
    `import { watchHandler } from "./rig/probe.js";`,
    `import { watchObject } from "./rig/objects.js";`,
    `import * as bundle from "./${mainModule}";`,
    `export default watchHandler(bundle.default);`,
    ...classNames.map((name) => `export const ${name} = watchObject(bundle.${name}, "${name}");`),
  ];
  const probes = ["probe.js", "state.js", "tiers.js", "kv.js", "objects.js", "network.js"];
  return {
    mainModule: "rig-entry.js",
    modules: {
      "rig-entry.js": esm(entry.join("\n")),
      ...Object.fromEntries(probes.map((file) => [`rig/${file}`, inside(file)])),
      ...modules,
    },
  };
}

function sharedBindings(options, upstream, objects) {
  const env = mapValues(objects, (exportName) => ({ type: "durable-object", worker: OBJECTS, exportName }));
  if (options.kv) env[options.kv] = { type: "kv", id: "kv" };
  if (options.settings !== undefined) env.HERDGATE = variable(options.settings);
  if (options.token) env.HERDGATE_TOKEN = variable(options.token);
  if (options.via === "url") env.ORIGIN = variable(upstream);
  if (options.via === "service") env.ORIGIN = external(upstream);
  return { ...env, ...mapValues(options.vars, variable), ...options.bindings };
}

export function workers(options, upstream, kvUrl) {
  const { bare, compatibilityDate, compatibilityFlags, kv, cacheApi, patient, distance } = options;
  const originRegion = options.originRegion ?? options.regions?.[0] ?? null;
  const objects = options.shield ? options.objects : {};
  const bundle = bundleManifest(options.bundle);
  const env = sharedBindings(options, upstream, objects);

  const worker = (name, place, classNames = []) => ({
    config: {
      name,
      compatibilityDate,
      compatibilityFlags,
      manifest: bare ? bundle : instrumented(bundle, classNames),
      env: bare
        ? env
        : {
            ...env,
            RIG: variable({ ...place, originRegion, distance, kv, objects, patient, isForObjects: name === OBJECTS }),
            RIG_KV: external(kvUrl),
          },
      exports: Object.fromEntries(
        classNames.map((className) => [className, { type: "durable-object", storage: "sqlite" }]),
      ),
    },
    dev: {
      cacheAPI: cacheApi,
      outboundService: options.gateway ? { type: "worker", worker: "gateway" } : undefined,
      unsafeDirectSockets: [{ host: "127.0.0.1", port: 0 }],
    },
  });

  const gateway = {
    config: {
      name: "gateway",
      compatibilityDate,
      manifest: { mainModule: "gateway.js", modules: { "gateway.js": inside("gateway.js") } },
      env: {
        HOSTS: variable([new URL(upstream).host, options.host]),
        NEXT: options.via === "loop" ? { type: "worker", worker: isolateName(0) } : external(upstream),
      },
    },
  };

  return [
    ...Array.from({ length: options.isolates }, (_, i) => worker(isolateName(i), placeOf(options, i))),
    ...(options.shield ? [worker(OBJECTS, { dataCentre: OBJECTS }, [...new Set(Object.values(objects))])] : []),
    gateway,
  ];
}
