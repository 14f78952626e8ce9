// A production build of Next.js, through Herdgate with the recipe in docs/recipes.md: its settings, code and deploy step.

import assert from "node:assert/strict";
import { cpSync, globSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { block, recipe } from "../http/recipe.js";
import { until } from "../rig/index.js";
import { testCrowd } from "./crowd.js";
import { APPS, folder, freePort, installApps, run, serve, useBrowser, useHerdgate, whenChanged } from "./servers.js";

const [source, app, next] = [join(APPS, "next"), join(folder, "next"), join(APPS, "node_modules/next/dist/bin/next")];
const port = await freePort();
const herdgate = await useHerdgate(port, await recipe("Next.js"));
const { rig, site } = herdgate;
const env = { ...process.env, NEXT_TELEMETRY_DISABLED: "1", HERDGATE_SITE: site, HERDGATE_TOKEN: rig.options.token };

await installApps();
writeFileSync(join(source, "revalidate.js"), block("Next.js", "js"));
const inputs = [...globSync(`${source}/{*.js,*.txt,app/**/*.js}`).toSorted(), join(APPS, "package-lock.json")];
await whenChanged(inputs, join(source, ".next/built"), () => run(process.execPath, [next, "build"], { cwd: source, env }));
// The server writes into its build, so it runs on a copy.
cpSync(source, app, { recursive: true, filter: (path) => path !== join(source, ".next/cache") });
symlinkSync(join(APPS, "node_modules"), join(folder, "node_modules"));
const start = () => serve(process.execPath, [next, "start", "-H", "127.0.0.1", "-p", port], port, { cwd: app, env });
const server = await start();
const newVisitor = await useBrowser();

/** Sends the sign-in form, which is a server action on a static page, and gives the status of its answer. */
async function submit(page, name) {
  await page.goto(`${site}/login`);
  await page.fill("[name=username]", name);
  const [response] = await Promise.all([page.waitForResponse((it) => it.request().method() === "POST"), page.click("button")]);
  return response.status();
}

async function signIn(page, name) {
  await submit(page, name);
  await page.getByRole("heading", { name: `Hello ${name}` }).waitFor();
}

testCrowd(herdgate, newVisitor, { pages: ["/", "/about"], personal: ["/account"], signIn, suggestion: { setting: 'ignore_query = ["...", "utm_*"]' } });

/** What a new visitor reads on /about: by its URL, and by a link, for which the router fetches `?_rsc=` forms. */
async function about(t) {
  const page = await newVisitor(t);
  await page.goto(`${site}/about`);
  const direct = await page.innerText("#about");
  const [prefetch] = await Promise.all([page.waitForResponse(/\/about\?_rsc=/), page.goto(site)]);
  await page.click("a");
  return { texts: [direct, await page.innerText("#about")], cache: prefetch.headers()["cache-status"] };
}

test("after the recipe's revalidate, a page is new by its URL and by a link", async (t) => {
  await about(t);
  const before = await about(t);
  assert.deepEqual(before.texts, ["First edition", "First edition"]);
  assert.match(before.cache, /hit/);
  const purges = async () => (await rig.fetch("/_herdgate/stats", { headers: rig.admin })).json().purges.hard ?? 0;
  const earlier = await purges();
  assert.equal((await fetch(`${site}/edit`, { method: "POST", body: "Second edition" })).status, 200);
  await until(async () => (await purges()) > earlier, "the app's purge");
  assert.deepEqual((await about(t)).texts, ["Second edition", "Second edition"]);
});

/** Gives the build's server actions new ids, as building it again would. */
function renameActions() {
  const ids = Object.keys(JSON.parse(readFileSync(join(app, ".next/server/server-reference-manifest.json"), "utf8")).node);
  for (const file of globSync(`${app}/.next/{server,static}/**/*.{js,json,html,rsc}`)) {
    writeFileSync(file, ids.reduce((text, id) => text.replaceAll(id, id.slice(0, -8) + "0".repeat(8)), readFileSync(file, "utf8")));
  }
}

test("after a deploy, a cached form fails until the recipe's last step", async (t) => {
  const [early, late] = [await newVisitor(t), await newVisitor(t)];
  await early.goto(`${site}/login`);
  await server.stop();
  renameActions();
  await start();
  assert.ok((await submit(early, "ann")) >= 400);
  await run("sh", ["-c", block("Next.js", "sh")], { cwd: app, env });
  await signIn(late, "bob");
});
