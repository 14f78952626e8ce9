// The same tests run in workerd, through Cloudflare's plugin, and in plain Node.

import { cloudflareTest } from "@cloudflare/vitest-plugin";

export default {
  test: {
    projects: [
      { plugins: [cloudflareTest({ config: true })], test: { name: "workerd" } },
      { test: { name: "node", exclude: ["test/worker.test.js", "node_modules"] } },
    ],
  },
};
