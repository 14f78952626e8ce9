// The built-in page that a refused browser gets, in Chromium.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { useRig } from "../rig/index.js";
import { launch, seriousFindings } from "./browser.js";

// Once the day's one request is spent, the gate refuses all others at once. Only the form's own page skips it.
const settings = { origin: { max_rate: "1/d" }, rules: [{ path: ["/form", "/favicon.ico"], uncapped: true }] };
const [rig, browser] = await Promise.all([useRig({ settings }), launch()]);
after(() => browser.close());
const site = rig.isolates[0].url;
const shop = rig.origin.on("/shop", { body: "shop" });
rig.origin.on("/form", { headers: { "content-type": "text/html" }, body: '<form method=post action=/shop><button name=item value=1>Buy</button></form>' });
await rig.fetch("/shop", { method: "POST" });

/** A tab with a clock of the test's own, and the methods of its requests for the shop. */
async function open(t, path, options) {
  const tab = await browser.newPage({ viewport: { width: 360, height: 740 }, ...options });
  t.after(() => tab.close());
  tab.setDefaultTimeout(120_000);
  const sent = [];
  tab.on("request", (request) => request.url().endsWith("/shop") && sent.push(request.method()));
  await tab.clock.install();
  return { tab, sent, response: await tab.goto(site + path) };
}

const pauseOf = (text) => Number(text.match(/try again in (\d+) seconds/)[1]);

test("it is accessible on a phone, in light and dark", async (t) => {
  for (const colorScheme of ["light", "dark"]) {
    const { tab, response } = await open(t, "/shop", { colorScheme });
    assert.deepEqual([response.status(), await tab.title(), await seriousFindings(tab)], [503, "This site is busy", []]);
    assert.equal(await tab.evaluate(() => document.documentElement.scrollWidth), 360);
  }
});

test("it tries again by itself when it says, each visitor at another time, and the keyboard can stop it", async (t) => {
  const { tab, sent } = await open(t, "/shop");
  const pause = pauseOf(await tab.getByRole("status").innerText());
  await tab.clock.fastForward((pause - 60) * 1000);
  assert.deepEqual(sent, ["GET"]);
  await Promise.all([tab.waitForEvent("load"), tab.clock.fastForward(60_000)]);
  assert.deepEqual(sent, ["GET", "GET"]);

  await tab.keyboard.press("Tab");
  await tab.keyboard.press("Enter");
  await tab.clock.fastForward(2 * pause * 1000);
  assert.deepEqual([await tab.getByRole("status").innerText(), sent.length], ["Stopped. Try again when you are ready.", 2]);
  await Promise.all([tab.waitForEvent("load"), tab.keyboard.press("Enter")]);
  assert.equal(sent.length, 3);

  const others = await rig.burst(20, "/shop", { headers: { accept: "text/html" } });
  assert.ok(new Set(others.map(({ text }) => pauseOf(text))).size >= 8);
});

test("it never sends a form twice", async (t) => {
  const { tab, sent } = await open(t, "/form");
  const [response] = await Promise.all([tab.waitForResponse("**/shop"), tab.click("button")]);
  await tab.getByText("What you sent did not reach it").waitFor();
  assert.deepEqual(await seriousFindings(tab), []);
  await tab.clock.fastForward(3 * 86_400_000);
  // The test's clock does not drive these two ways to reload.
  assert.deepEqual([response.headers().refresh, /refresh/i.test(await response.text())], [undefined, false]);
  await tab.goBack();
  assert.deepEqual([sent, shop.calls.length], [["POST"], 1]);
});
