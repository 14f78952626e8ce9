// The job of the framework apps in examples/, once they are built: as they would be deployed, and in their dev servers.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readdirSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { until } from "../rig/wait.js";

export async function checkFramework(project, env) {
  const options = { cwd: project, env };
  // With a cloudflare.config.ts, the build's output is what is uploaded.
  const usesWrangler = !existsSync(join(project, "cloudflare.config.ts"));
  if (usesWrangler) execFileSync("npx", ["wrangler", "deploy", "--dry-run", "--outdir=upload"], options);
  const uploaded = readdirSync(join(project, usesWrangler ? "upload" : ".cloudflare/output"), { recursive: true });
  assert.equal(uploaded.filter((file) => file.endsWith(".wasm")).length, 1, "the wasm is uploaded once");

  await checkServer("npx", usesWrangler ? ["wrangler", "dev", "--ip=127.0.0.1"] : ["vite", "preview", "--host=127.0.0.1"], options);
  await checkServer("npm", ["run", "dev", "--", "--host=127.0.0.1"], options);
}

async function checkServer(command, args, options) {
  const port = await freePort();
  const server = spawn(command, [...args, `--port=${port}`], { ...options, detached: true, stdio: ["ignore", "ignore", "inherit"] });
  const ended = once(server, "exit");
  try {
    const url = `http://127.0.0.1:${port}/`;
    const get = async () => (await fetch(url)).text();
    const purge = async () => (await fetch(url, { method: "POST", headers: { origin: new URL(url).origin } })).status;
    await until(() => fetch(url).then((reply) => reply.ok, () => false), `${args.join(" ")} to answer`);
    const before = await get();
    assert.equal(await purge(), 204);
    const crowd = new Set(await Promise.all(Array.from({ length: 20 }, get)));
    assert.deepEqual([crowd.size, crowd.has(before), crowd.has(await get())], [1, false, true]);
  } finally {
    if (server.exitCode === null) process.kill(-server.pid);
    await ended;
  }
}

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}
