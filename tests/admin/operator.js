// What an operator sends to the admin routes.

import assert from "node:assert/strict";

/** The default `purge_lag`, in milliseconds. */
export const LAG = 5000;
export const LONG = "max-age=86400";

/** One admin request with the token: a POST if it has a body, which is sent as JSON unless it is text. */
export function admin(rig, route, body, isolate = 0) {
  const post = { method: "POST", body: typeof body === "string" ? body : JSON.stringify(body) };
  return rig.isolates[isolate].fetch(`/_herdgate/${route}`, { headers: rig.admin, ...(body !== undefined && post) });
}

/** The JSON of an admin request that must succeed. */
export async function ask(rig, route, body, isolate) {
  const reply = await admin(rig, route, body, isolate);
  assert.equal(reply.status, 200, reply.text);
  return reply.json();
}

/**
 * Lets `purge_lag` pass, and has an ordinary request bring each isolate's journal up to date. A read waits for that
 * for 500 ms of real time only, which a loaded machine can exceed.
 */
export async function passLag(rig) {
  await rig.settle();
  await rig.advance(LAG);
  await everywhere(rig, "/unrelated");
}

export async function purge(rig, body) {
  await ask(rig, "purge", body);
  await passLag(rig);
}

/** One request to each isolate, whose background work has ended. */
export async function everywhere(rig, path, init) {
  const replies = await rig.burst(rig.isolates.length, path, init);
  await rig.settle();
  return replies;
}

export const inspect = (rig, url, isolate) => ask(rig, `inspect?url=${encodeURIComponent(url)}`, undefined, isolate);
export const journalRecords = async (rig) => (await ask(rig, "stats")).isolate.journal_records;
export const range = (count, make) => Array.from({ length: count }, (_, i) => make(i));

/** A sitemap of pages, or an index of sitemaps. */
export function sitemap(urls, { index = false } = {}) {
  const [root, item] = index ? ["sitemapindex", "sitemap"] : ["urlset", "url"];
  const items = urls.map((url) => `<${item}><loc>${url}</loc></${item}>`);
  return `<?xml version="1.0"?>\n<${root} xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">${items.join("\n")}</${root}>`;
}
