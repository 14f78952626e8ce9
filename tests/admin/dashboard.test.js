// herdgate dashboard, as a user starts it: its server's guards, and its page in Chromium.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, readFileSync, symlinkSync } from "node:fs";
import { request } from "node:http";
import { join } from "node:path";
import { after, test } from "node:test";
import { launch, seriousFindings } from "../browser/browser.js";
import { until, useRig } from "../rig/index.js";
import { hold, versioned } from "../rig/scenes.js";
import { folder, root } from "./cli.js";
import { LONG, ask } from "./operator.js";

const settings = { origin: { max_concurrency: 4 }, origins: { api: { url: "http://api.example.test" } }, rules: [{ path: "/api", send_to: "api" }] };
const [rig, browser] = await Promise.all([useRig({ settings }), launch()]);
const { url: site, port } = rig.isolates[0];
const visit = (path, headers) => rig.fetch(path, { headers: { host: `127.0.0.1:${port}`, ...headers } });

// Only what the npm package holds.
const installed = folder();
const { files } = JSON.parse(readFileSync(join(root, "package.json")));
for (const name of ["package.json", ...files.filter((name) => !name.startsWith("!"))]) cpSync(join(root, name), join(installed, name), { recursive: true });
symlinkSync(join(root, "node_modules"), join(installed, "node_modules"));

const env = { ...process.env, HERDGATE_TOKEN: "rig-token" };
const command = spawn(process.execPath, [join(installed, "bin/herdgate.js"), "dashboard", site], { env, stdio: ["ignore", "pipe", "inherit"] });
after(() => (command.kill(), browser.close()));
const link = new URL(String(await once(command.stdout, "data")).match(/ is at (\S+)/)[1]);

const page = rig.origin.page(versioned(LONG));
rig.origin.on("/plain/*", { body: "no lifetime" });
for (let i = 0; i < 10; i++) await visit(page.path);
for (let i = 0; i < 3; i++) await visit(`/plain/${i}`);
await rig.settle();

/** Opens the page with a clock of the test's own. A console error, or a request to another host, fails the test. */
async function open(t, { prepare, ...options } = {}) {
  const context = await browser.newContext(options);
  context.setDefaultTimeout(120_000);
  const problems = [];
  context.on("console", (message) => message.type() === "error" && problems.push(message.text()));
  context.on("weberror", (error) => problems.push(error.error().message));
  context.on("request", (sent) => (new URL(sent.url()).origin !== link.origin || JSON.stringify(sent.headers()).includes("rig-token")) && problems.push(sent.url()));
  t.after(() => context.close().then(() => assert.deepEqual(problems, [])));
  const tab = await context.newPage();
  await prepare?.(tab);
  await tab.goto(link.href);
  await tab.locator("#hot button").first().waitFor();
  return tab;
}

test("only its own page, with this run's key, can use it, and nothing that it serves holds the token", async () => {
  const send = async (path, headers, body) => {
    const [response] = await once(request(link.origin, { path, headers, method: body ? "POST" : "GET" }).end(body), "response");
    assert.doesNotMatch(String(Buffer.concat(await response.toArray())), /rig-token/);
    assert.match(response.headers["content-security-policy"], /frame-ancestors 'none'/);
    return response.statusCode;
  };
  const [key, purge] = [{ "dashboard-key": link.hash.slice(1) }, '{"purge_everything": true}'];
  const cases = [
    [200, "/", {}],
    [200, "/api/stats", key],
    [403, "/api/purge", {}, purge],
    [403, "/api/purge", { "dashboard-key": "0".repeat(32) }, purge],
    [403, "/api/purge", { ...key, origin: "https://other.example.test" }, purge],
    [403, "/api/stats", { ...key, host: `other.example.test:${link.port}` }],
    [400, "/api/purge", key, "{"],
    [404, "/api/warm", key, "{}"],
    [404, "/bin/dashboard/../../package.json", key],
  ];
  for (const [status, ...args] of cases) assert.equal(await send(...args), status, JSON.stringify(args));
  assert.equal((await visit(page.path)).text, "v1");
});

test("it shows the traffic, the origin and the advice, and the keyboard alone inspects and purges", async (t) => {
  const tab = await open(t, { colorScheme: "dark" });
  assert.match(await tab.locator("#readings").innerText(), /Requests\s+14\s+To the origin\s+4\s+Spared\s+71%/);
  assert.match(await tab.locator("#origins").innerText(), /In flight \/ limit\s+0 \/ 4\s+Queued\s+0\s+Breaker\s+closed/);
  assert.match(await tab.locator("#advice li").first().innerText(), /3 origin requests, as for \/plain\/\*[^]*ttl = "5m"\s+Risk/);
  assert.equal(await tab.locator("#traffic path").count(), 3);

  await tab.keyboard.press("Tab");
  await tab.keyboard.press("Enter");
  await tab.locator("#inspect").getByText("Cached, and fresh.").waitFor();
  for (let i = 0; i < 5; i++) await tab.keyboard.press("Tab");
  await tab.keyboard.type(page.path);
  await tab.keyboard.press("Enter");
  await tab.getByText(`Soft-purged ${page.path}`).waitFor();
  assert.equal((await visit(page.path)).cache.detail, "soft-purged");
  assert.deepEqual(await seriousFindings(tab), []);
});

test("an origin with no limit shows its own load too", async (t) => {
  const api = rig.origin.on("/api", { body: "slow" });
  const gate = hold(api);
  await rig.freeze(t);
  const replies = Array.from({ length: 8 }, () => rig.fetch("/api", { method: "POST" }));
  await gate.reached(8);
  await rig.advance(2500);
  gate.open();
  await Promise.all(replies);
  const card = (await open(t)).locator(".origin", { hasText: "api" });
  assert.match(await card.innerText(), /In flight \/ limit\s+about 2 \/ none/);
  assert.match(await card.getByRole("img").getAttribute("aria-label"), /the peak is 2$/);
});

test("in an incident it shows the full gate and its queue, and then the failures, the refusals and the breaker", async (t) => {
  // While other routes are in use, one that does not answer gets only half of the slots.
  await rig.advance(61_000);
  const broken = rig.origin.on("/broken/*", { status: 503 });
  const gate = hold(broken);
  const replies = Array.from({ length: 24 }, (_, i) => visit(`/broken/${i}`));
  await gate.reached(4);
  let stats;
  await until(async () => (stats = await ask(rig, "stats")).origins.origin.queued === 20);
  gate.open();
  await Promise.all(replies);
  const { origins } = await ask(rig, "stats");
  // A queue does not last as long as a browser takes to start, so the page is shown the gate as it was.
  const answer = { origins: { origin: { ...stats.origins.origin, breaker: origins.origin.breaker } } };
  const tab = await open(t, { prepare: (tab) => tab.route("**/api/stats", (route) => route.fulfill({ json: { answer } })) });
  assert.match(await tab.locator("#origins").innerText(), /In flight \/ limit\s+4 \/ 4\s+Queued\s+20\s+Breaker\s+open/);
  assert.match(await tab.locator("#readings").innerText(), /Origin latency\s+[\d.]+ m?s\s+Origin failures\s+[1-9]\d*\s+Refused\s+[1-9]/);
});

test("on a phone, visitors' text stays text, and late figures and a silent site are named", async (t) => {
  const text = `<img src=x onerror=alert(1)>${"x".repeat(150)}`;
  let change = ({ answer }) => {
    answer.hot[0].url = answer.costly[0].path = answer.advice[0].why = answer.advice[0].setting = text;
    answer.now += 120_000;
  };
  const prepare = async (tab) => {
    await tab.clock.install();
    await tab.route("**/api/top", async (route) => {
      const json = await (await route.fetch()).json();
      change(json);
      await route.fulfill({ json });
    });
  };
  const tab = await open(t, { viewport: { width: 360, height: 740 }, prepare });
  assert.deepEqual([await tab.getByText(text).count(), await tab.locator("main img").count()], [4, 0]);
  assert.equal(await tab.evaluate(() => document.documentElement.scrollWidth), 360);
  assert.match(await tab.locator("#notice").innerText(), /idle, or its figures are late/);
  assert.deepEqual(await seriousFindings(tab), []);

  change = () => {};
  await rig.close();
  await tab.clock.fastForward(5000);
  await tab.getByText(/The site does not answer: cannot reach .* The figures below are from/).waitFor();
});
