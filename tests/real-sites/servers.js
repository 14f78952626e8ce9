// Starts real servers on loopback and a browser, each for as long as the test file runs.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { after } from "node:test";
import { chromium } from "playwright-core";
import { until, useRig } from "../rig/index.js";

const PACKAGES = "nginx wordpress wordpress-theme-twentytwentythree mariadb-server php-cli chromium";

/** A scratch folder, removed after the servers have stopped. */
export const folder = mkdtempSync(join(tmpdir(), "herdgate-site-"));
process.on("exit", () => rmSync(folder, { recursive: true, force: true }));

/** The path of a program. Debian keeps servers in a folder that is not on a user's PATH. */
export function program(name) {
  const path = [...process.env.PATH.split(delimiter), "/usr/sbin"].map((dir) => join(dir, name)).find(existsSync);
  if (!path) throw new Error(`${name} is not installed. On Debian: apt-get install ${PACKAGES}`);
  return path;
}

export async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

/** Runs a server and waits until it listens at `address`: a loopback port or a socket's path. */
export async function serve(name, args, address) {
  const child = spawn(program(name), args, { stdio: ["ignore", "ignore", "pipe"] });
  const exited = once(child, "exit");
  let log = "";
  child.stderr.on("data", (text) => (log += text));
  const stop = () => (child.kill(), exited);
  process.on("exit", stop);
  after(stop);
  await until(() => {
    if (child.exitCode !== null) throw new Error(`${name} stopped:\n${log}`);
    const socket = typeof address === "number" ? connect(address, "127.0.0.1") : connect(address);
    return once(socket, "connect").then(() => socket.destroy(), () => false);
  }, `${name} to listen`);
}

/** The untouched Worker in front of a port, and its URL on the front that `wrangler dev` serves. */
export async function useHerdgate(port, settings) {
  const rig = await useRig({ bare: true, upstream: `http://127.0.0.1:${port}`, settings });
  return { rig, site: `http://localhost:${(await rig.miniflare.ready).port}` };
}

/** Starts Chromium, which can reach only this machine. Gives a function that opens a page for a new visitor. */
export async function useBrowser() {
  const args = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"];
  const browser = await chromium.launch({ executablePath: program("chromium"), args });
  after(() => browser.close());
  return async (t) => {
    const page = await browser.newPage();
    page.setDefaultTimeout(120_000);
    t?.after(() => page.close());
    return page;
  };
}
