import assert from "node:assert/strict";
import { test } from "node:test";
import { CHAPTERS, compressedSize, seriousFindings, settled, useBrowser } from "./browser.js";

const { open } = await useBrowser();

for (const [colorScheme, width] of [["light", 360], ["dark", 1280]]) {
  test(`${width} px wide and ${colorScheme}, nothing overflows and axe finds nothing serious`, async (t) => {
    const page = await open(t, "", { colorScheme, viewport: { width, height: 800 } });
    for (const chapter of ["opening", "outage", "playground"]) await settled(page, chapter);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width);
    assert.deepEqual(await seriousFindings(page), []);
  });
}

test("the tests know every figure on the page", async (t) => {
  const page = await open(t);
  const chapters = await page.locator("figure").evaluateAll((figures) => figures.map((figure) => figure.dataset.chapter));
  assert.deepEqual(chapters, ["opening", ...CHAPTERS, "playground"]);
});

test("with reduced motion, a figure waits to be played, and the keyboard plays it", async (t) => {
  const page = await open(t);
  const figure = await settled(page, "opening");
  const still = await figure.getAttribute("data-now");
  await page.evaluate(async () => {
    for (let frame = 0; frame < 10; frame++) await new Promise(requestAnimationFrame);
  });
  assert.equal(await figure.getAttribute("data-now"), still);

  const reached = [];
  while (reached.length < 6) {
    await page.keyboard.press("Tab");
    reached.push(await page.evaluate(() => document.activeElement.textContent));
  }
  assert.deepEqual(reached, ["Playground", "Live", "Use it", "A plain cache", "Stop it with Herdgate", "Replay"]);
  await page.keyboard.press("Enter");
  await figure.and(page.locator(`:not([data-now="${still}"])`)).waitFor();
});

test("on static hosting the live panel says why it is off", async (t) => {
  const page = await open(t);
  await page.getByText("This panel is off: the page came from static hosting").waitFor();
  assert.ok(await page.getByRole("button", { name: "Send 24 requests" }).isDisabled());
});

test("the whole site is under 400 KB compressed", { skip: process.env.HERDGATE_QUICK === "1" && "a quick build" }, () => {
  assert.ok(compressedSize() < 400_000, `${compressedSize()} bytes`);
});
