// 500 visitors as the web makes them, with two members and a guest among them.

import assert from "node:assert/strict";
import { test } from "node:test";
import { ask } from "../admin/operator.js";
import { asLabelled } from "../http/common.js";
import { useRig } from "../rig/index.js";
import { inLanes, tally } from "../rig/scenes.js";

export const MEMBERS = ["ann", "bob"];
const VISITORS = 500;
const BROWSERS = ["Chrome/141.0", "Firefox/144.0", "Safari/605.1", "Edg/141.0"];
const LANGUAGES = ["en-US,en;q=0.9", "de-DE,de;q=0.9,en;q=0.8", "en-GB,en;q=0.9"];

/** What consent banners, analytics and widgets have left in visitor `i`'s browser. One in five is new. */
const tagCookies = (i) =>
  i % 5 === 0 ? [] : [
    `_ga=GA1.1.${1e9 + i}.1790000000`,
    `_ga_X1Y2Z3=GS2.1.s${1e9 + i}`,
    [`OptanonConsent=consentId=${i}&groups=C0001%3A1`, `cookieyes-consent=consentid:${i},consent:yes`, `CookieConsent={stamp:%27${i}%27}`][i % 3],
    ...(i % 2 ? [`_fbp=fb.1.${i}`, `__stripe_mid=${i}`, "cmplz_statistics=allow"] : []),
  ];

const campaign = (i) => ["", "", `?utm_source=mail&utm_campaign=week${i % 7}`, `?fbclid=IwAR${i}`, "", `?gclid=Cj0${i}&utm_medium=cpc`, ""][i % 7];

/** A browser's cookie jar and headers. */
class Visitor {
  #jar;

  constructor(i, cookies) {
    this.i = i;
    this.#jar = new Map(cookies.map((cookie) => [cookie.split("=")[0], cookie]));
  }

  async send({ rig, site }, { path, headers, ...init }) {
    const own = {
      host: new URL(site).host,
      "user-agent": `Mozilla/5.0 ${BROWSERS[this.i % 4]}`,
      "accept-language": LANGUAGES[this.i % 3],
      "accept-encoding": "gzip, deflate, br",
      "cf-connecting-ip": `198.18.${this.i >> 8}.${this.i & 255}`,
      ...(this.#jar.size > 0 && { cookie: [...this.#jar.values()].join("; ") }),
    };
    const reply = await rig.at(this.i).fetch(path, { ...init, headers: { ...own, ...headers } });
    for (const [cookie] of (reply.headers["set-cookie"] ?? []).map((line) => line.split(";"))) this.#jar.set(cookie.split("=")[0], cookie);
    return reply;
  }
}

/** Whom a page greets. */
export const greeted = (text) => /Hello (\w+)/.exec(text)?.[1];

/**
 * The test that every site has. Each visitor views two of `pages`, the first through a campaign link, on a cold cache.
 * Meanwhile each member, signed in by `signIn(page, name)` in a browser, and a guest view `personal` pages. With no `signIn` there are no members.
 * `request` turns a page and a query into a request, and `readerOf` says whom an answer was made for.
 * `suggestion` is what `top` must advise first when the site has no settings.
 */
export function testCrowd(herdgate, newVisitor, { pages, personal = pages, signIn, suggestion, readerOf = greeted, request = (page, query) => ({ path: page + query }) }) {
  test(`without the recipe, top's first suggestion is ${suggestion.setting ?? suggestion.cause}`, async (t) => {
    const rig = await useRig({ upstream: herdgate.rig.options.upstream }, t);
    await inLanes(70, 2, async (i) => {
      const visitor = new Visitor(i, tagCookies(i));
      await visitor.send({ ...herdgate, rig }, request(pages[i % pages.length], campaign(i)));
      await visitor.send({ ...herdgate, rig }, request(pages[(i + 1) % pages.length], ""));
    });
    assert.partialDeepStrictEqual((await ask(rig, "top")).advice[0], suggestion);
  });

  test(`${VISITORS} visitors get 95% of their pages from the cache${signIn ? ", and two members and a guest only their own" : ""}`, async (t) => {
    const { rig, site } = herdgate;
    const watched = { guest: new Visitor(1, tagCookies(1)) };
    for (const [i, name] of signIn ? MEMBERS.entries() : []) {
      const page = await newVisitor(t);
      await signIn(page, name);
      const cookies = (await page.context().cookies(site)).map((cookie) => `${cookie.name}=${cookie.value}`);
      watched[name] = new Visitor(i, [...tagCookies(2), ...cookies]);
    }
    const purge = await rig.fetch("/_herdgate/purge", { method: "POST", headers: rig.admin, body: '{"purge_everything":true}' });
    assert.equal(purge.status, 200);
    await rig.settle();
    await rig.advance(5000);
    await rig.resetCounts();

    const [views, wrong] = [[], []];
    let watchedViews = 0;
    const view = async (visitor, reader, page, query) => {
      const reply = await visitor.send(herdgate, request(page, query));
      const seen = `${reply.status} for ${readerOf(asLabelled(reply))}`;
      if (seen !== `200 for ${reader}`) wrong.push(`${reader} got a ${seen}`);
      return reply;
    };
    await inLanes(VISITORS, 25, async (i) => {
      if (i % 50 === 0) {
        const page = personal[(i / 50) % personal.length];
        await Promise.all(Object.entries(watched).map(([name, visitor]) => ((watchedViews += 1), view(visitor, name, page, ""))));
      }
      const visitor = new Visitor(i, tagCookies(i));
      views.push(await view(visitor, "guest", pages[i % pages.length], campaign(i)));
      views.push(await view(visitor, "guest", pages[(i + 1) % pages.length], ""));
    });
    await rig.settle();

    const { fetches } = await rig.counts();
    const missed = views.filter(({ cache }) => !cache.hit && !cache.collapsed);
    const rate = 1 - missed.length / views.length;
    t.diagnostic(`${(rate * 100).toFixed(1)}% of ${views.length} views from the cache; ${fetches} fetches, with ${watchedViews} views by the watched`);
    assert.deepEqual(tally(wrong, String), {});
    assert.ok(rate >= 0.95, JSON.stringify(tally(missed, ({ headers }) => headers["cache-status"])));
    assert.ok(fetches - watchedViews <= 0.05 * views.length, `${fetches} fetches`);
  });
}
