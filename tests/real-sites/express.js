// Express with express-session and express.static: with the recipe in docs/recipes.md, and behind `npm start` with none.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { TOML } from "../../bin/lib/edit.js";
import { recipe } from "../http/recipe.js";
import { ask, range } from "../admin/operator.js";
import { checkout } from "../tooling/checkout.js";
import { MEMBERS, greeted, testCrowd } from "./crowd.js";
import { APPS, freePort, installApps, serve, useBrowser, useHerdgate } from "./servers.js";

await installApps();
const port = await freePort();
await serve(process.execPath, [join(APPS, "express.js"), port], port);
const herdgate = await useHerdgate(port, await recipe("Express with sessions"));
const newVisitor = await useBrowser();

async function signIn(page, name, site = herdgate.site) {
  await page.goto(`${site}/login`);
  await page.fill("[name=username]", name);
  await page.click("button");
  await page.getByText(`Hello ${name}`).waitFor();
}

/** Whom the page at `url` greets, and how the cache answered. */
async function open(page, url) {
  const cache = (await page.goto(url)).headers()["cache-status"];
  return { reader: greeted(await page.innerText("h1")), cache };
}

testCrowd(herdgate, newVisitor, { pages: ["/", "/news", ...range(6, (i) => `/products/${i}`)], signIn, suggestion: { setting: 'drop_set_cookies = ["...", "connect.sid"]' } });

test("taking top's first suggestion twice, with the rule that its risk asks for, caches guests' pages and keeps members' their own", async (t) => {
  const { rig } = await useHerdgate(port, {});
  const settings = { rules: [{ path: "/login", bypass: true }] };
  const crowd = () => Promise.all(range(8, () => rig.fetch("/products/1")));
  for (let round = 0; round < 2; round++) {
    await crowd();
    await rig.settle();
    Object.assign(settings, TOML.parse((await ask(rig, "top")).advice[0].setting));
    await rig.redeploy({ settings });
    await rig.advance(6 * 60_000);
  }
  assert.equal((await crowd()).filter(({ cache }) => !cache.hit && !cache.collapsed).length, 1, JSON.stringify(settings));
  const [guest, ann, site] = [await newVisitor(t), await newVisitor(t), `http://localhost:${(await rig.miniflare.ready).port}`];
  await guest.goto(site);
  await signIn(ann, "ann", site);
  assert.deepEqual([(await open(ann, site)).reader, (await open(guest, site)).reader], ["ann", "guest"]);
});

test("a member gets their own page and the shared style sheet, and cached pages again after signing out", async (t) => {
  const { site } = herdgate;
  const [guest, ann] = [await newVisitor(t), await newVisitor(t)];
  await guest.goto(site);
  assert.deepEqual(await guest.context().cookies(), []);
  await signIn(ann, "ann");
  assert.deepEqual([(await open(ann, site)).reader, (await open(guest, site)).reader], ["ann", "guest"]);
  assert.match((await ann.request.get(`${site}/style.css`)).headers()["cache-status"], /hit/);
  await ann.goto(`${site}/logout`);
  const { reader, cache } = await open(ann, `${site}/?utm_source=goodbye`);
  assert.deepEqual([reader, /hit/.test(cache)], ["guest", true], cache);
});

test("behind npm start, with no settings, nobody sees another's page, shares a session or is signed out", async (t) => {
  const { url } = await checkout(t).start(`http://127.0.0.1:${port}`);
  const names = [...MEMBERS, "guest", "guest"];
  const pages = await Promise.all(names.map(() => newVisitor(t)));
  for (const [i, name] of MEMBERS.entries()) await signIn(pages[i], name, url);
  for (const path of ["/news", "/", "/news?fbclid=1", "/products/1"]) {
    for (const [i, page] of pages.entries()) assert.equal((await open(page, url + path)).reader, names[i], path);
  }
  for (const cold of range(5, (i) => `${url}/news?page=${i}`)) {
    const texts = await Promise.all(pages.map(async (page) => (await page.request.get(cold)).text()));
    assert.deepEqual(texts.map(greeted), names);
  }
  const sessions = await Promise.all(pages.map(async (page) => (await page.context().cookies())[0].value));
  assert.equal(new Set(sessions).size, pages.length);
});
