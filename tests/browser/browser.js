// Real Chromium, and the page on plain static hosting.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { globSync, readFileSync } from "node:fs";
import { after } from "node:test";
import { gzipSync } from "node:zlib";
import axe from "axe-core";
import { chromium } from "playwright-core";
import { createDemoOrigin } from "../../demo/origin.js";
import { root } from "../../scripts/lib/process.js";

const PATIENCE = 180_000;

/** The figures between the opening and the playground. */
export const CHAPTERS = ["ttl", "flight", "isolates", "stale", "xfetch", "jitter", "shield", "hot", "outage", "gate"];

/** The whole browser would build a window for every test, at three times the CPU. */
export function launch() {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium-headless-shell"], { encoding: "utf8" }).trim();
  return chromium.launch({ executablePath, args: ["--disable-gpu"] });
}

/** The demo origin with no Worker before it, which is all that static hosting is. */
export async function servePage() {
  const server = createDemoOrigin();
  await once(server.listen(0, "127.0.0.1"), "listening");
  return { url: `http://127.0.0.1:${server.address().port}/`, close: () => server.close().closeAllConnections() };
}

/**
 * Gives `open(t, url, options)`, which fails its test on any console error that is not `expected`, or any request to another host.
 * Motion is reduced unless asked for, so that no figure moves except when a test steps it.
 */
export async function useBrowser() {
  const [browser, site] = await Promise.all([launch(), servePage()]);
  after(() => Promise.all([browser.close(), site.close()]));
  async function open(t, path = "", { prepare, ready = "[data-chapter=playground][data-now]", expected, ...options } = {}) {
    const url = new URL(path, site.url);
    const context = await browser.newContext({ reducedMotion: "reduce", viewport: { width: 1280, height: 900 }, ...options });
    context.setDefaultTimeout(PATIENCE);
    const problems = [];
    context.on("console", (message) => ["error", "warning"].includes(message.type()) && problems.push(message.text()));
    context.on("weberror", (error) => problems.push(error.error().message));
    context.on("request", (request) => new URL(request.url()).origin !== url.origin && problems.push(request.url()));
    t.after(async () => {
      await context.close();
      assert.deepEqual(problems.filter((problem) => !expected?.test(problem)), []);
    });
    const page = await context.newPage();
    await prepare?.(page);
    await page.goto(url.href);
    await page.locator(ready).waitFor();
    return page;
  }
  return { open, site };
}

/** Scrolls to a figure, and waits until it has done all that was asked of it. */
export async function settled(page, chapter) {
  const figure = page.locator(`[data-chapter=${chapter}]`);
  await figure.evaluate((node) => node.scrollIntoView({ block: "center", behavior: "instant" }));
  await figure.and(page.locator("[aria-busy=false]")).waitFor();
  return figure;
}

/** Each lane's totals, unrounded. */
export async function totals(page, chapter) {
  const figure = await settled(page, chapter);
  return figure.locator(".totals").evaluateAll((lists) =>
    lists.map((list) => Object.fromEntries([...list.querySelectorAll("dd")].map(({ dataset }) => [dataset.total, Number(dataset.value)]))),
  );
}

export async function seriousFindings(page) {
  await page.evaluate(axe.source);
  const { violations } = await page.evaluate(() => window.axe.run());
  const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
  return serious.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`));
}

/** The bytes of every file in www/, each through gzip. */
export function compressedSize() {
  return globSync("www/**/*.*", { cwd: root }).reduce((sum, file) => sum + gzipSync(readFileSync(`${root}/${file}`)).length, 0);
}
