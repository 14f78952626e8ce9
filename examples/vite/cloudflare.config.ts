import { bindings, defineConfig, exports } from "cf/config";

const name = "herdgate-example-vite";

export default defineConfig({
  worker: {
    name,
    entrypoint: "./src/index.js",
    compatibilityDate: "2026-12-01",
    exports: { HerdgateShield: exports.durableObject({ storage: "sqlite" }) },
    env: { HERDGATE_SHIELD: bindings.durableObject({ worker: name, exportName: "HerdgateShield" }) },
  },
});
