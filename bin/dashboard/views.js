// Draws the answers of the admin routes. Their text only ever becomes text nodes.

import { button, element, find } from "../../www/js/dom.js";
import { count, duration, percent, plural } from "../../www/js/format.js";
import { plot } from "./plot.js";

/** How late an isolate may report. */
export const LATE = 30_000;
const ROWS = 10;
const TIMELINE = 15 * 60_000;
/** How long the page remembers each origin's load. */
const LOAD_HISTORY = 5 * 60_000;

/** @typedef {{ requests: number, refused: number, origin_requests: number, origin_failures: number, origin_ms: number }} Totals */
/** @typedef {{ cause: string, names: string[], origin_requests: number, why: string, setting: string | null, risk: string | null, paths?: string[] }} Advice */
/** @typedef {{ limit: number | null, in_flight: number, queued: number, breaker: string }} Gate */

/** @param {[label: string, value: string, isBad?: boolean][]} readings */
function tiles(readings) {
  return readings.map(([label, value, isBad]) => element("div", {}, element("dt", {}, label), element("dd", isBad ? { class: "bad" } : {}, value)));
}

/** @param {string} text */
const aside = (text) => element("p", { class: "aside" }, text);

/** @param {{ now: number, step_ms: number, timeline: { at: number, totals: Totals }[] }} top */
export function showTraffic({ now, step_ms: step, timeline }) {
  const span = { from: now - TIMELINE, to: now, completeUntil: now - LATE };
  const byStart = new Map(timeline.map(({ at, totals }) => [at, totals]));
  const starts = Array.from({ length: TIMELINE / step }, (_, index) => (Math.floor(span.from / step) + index + 1) * step);
  const line = (/** @type {string} */ kind, /** @type {(totals?: Totals) => number | null} */ value) => ({
    kind,
    points: starts.map((at) => /** @type {[number, number | null]} */ ([at, value(byStart.get(at))])),
  });
  const rate = (/** @type {keyof Totals} */ field) => (/** @type {Totals | undefined} */ totals) => (1000 * (totals?.[field] ?? 0)) / step;
  const lines = [line("fresh", rate("requests")), line("fetch", rate("origin_requests")), line("waiting", (totals) => rate("refused")(totals) || null)];
  find("#traffic").replaceChildren(plot("Requests, origin requests and refusals a second", lines, span));
  const latency = line("fetch", (totals) => (totals?.origin_requests ? totals.origin_ms / totals.origin_requests : null));
  find("#latency").replaceChildren(plot("Origin latency in milliseconds", [latency], span));

  const recent = timeline.filter(({ at }) => at + step > now - 60_000);
  const sum = (/** @type {keyof Totals} */ field) => recent.reduce((total, { totals }) => total + totals[field], 0);
  const [requests, fetches] = [sum("requests"), sum("origin_requests")];
  find("#readings").replaceChildren(
    ...tiles([
      ["Requests", count(requests)],
      ["To the origin", count(fetches)],
      ["Spared", requests ? percent(Math.max(0, 1 - fetches / requests)) : "–"],
      ["Origin latency", fetches ? duration(sum("origin_ms") / fetches) : "–"],
      ["Origin failures", count(sum("origin_failures")), sum("origin_failures") > 0],
      ["Refused", count(sum("refused")), sum("refused") > 0],
    ]),
  );
}

/** @type {{ at: number, origins: Record<string, Gate | null> }[]} */
let loads = [];

/**
 * @param {{ origins?: Record<string, Gate | null> }} stats
 * @param {{ now: number, step_ms: number, timeline: { at: number, ms_by_origin: Record<string, number> }[] }} top
 */
export function showOrigins({ origins = {} }, { now, step_ms: step, timeline }) {
  loads = [...loads.filter(({ at }) => at > now - LOAD_HISTORY), { at: now, origins }];
  const span = { from: now - LOAD_HISTORY, to: now + 5000 };
  const cards = Object.entries(origins).map(([name, gate]) => {
    const title = element("h3", {}, name);
    if (!gate) return element("div", { class: "origin" }, title, aside("Its gate did not answer."));
    const line = (/** @type {string} */ kind, /** @type {"limit" | "in_flight" | "queued"} */ field) => ({
      kind,
      points: loads.map((load) => /** @type {[number, number | null]} */ ([load.at, load.origins[name]?.[field] ?? null])),
    });
    // With no limit in force, requests pass without telling the gate. Their time in a step, over its length, is their mean number.
    const means = Array.from({ length: LOAD_HISTORY / step }, (_, index) => {
      const start = (Math.floor(span.from / step) + index + 1) * step;
      return /** @type {[number, number]} */ ([start, (timeline.find(({ at }) => at === start)?.ms_by_origin[name] ?? 0) / step]);
    });
    const lately = Math.max(...means.filter(([at]) => at + step > now - 2 * LATE).map(([, mean]) => mean));
    const isFree = gate.limit === null;
    const readings = tiles([
      ["In flight / limit", isFree ? `about ${Number(lately.toFixed(lately < 10 ? 1 : 0))} / none` : `${count(gate.in_flight)} / ${count(gate.limit ?? 0)}`, gate.in_flight >= (gate.limit ?? Infinity)],
      ["Queued", count(gate.queued), gate.queued > 0],
      ["Breaker", gate.breaker, gate.breaker !== "closed"],
    ]);
    const lines = [line("limit", "limit"), line("waiting", "queued"), isFree ? { kind: "fetch", points: means } : line("fetch", "in_flight")];
    const against = isFree ? ", as 10 s means. The figure is the last minute's highest" : ", against the dashed limit";
    const key = element("p", { class: "aside" }, element("b", { class: "fetch" }, "In flight"), " and ", element("b", { class: "waiting" }, "queued"), against);
    const history = plot(`Load on ${name}`, lines, isFree ? { ...span, completeUntil: now - LATE } : span);
    return element("div", { class: "origin" }, title, element("dl", { class: "tiles" }, ...readings), key, history);
  });
  find("#origins").replaceChildren(...(cards.length > 0 ? cards : [aside("No gate answered.")]));
}

/** @param {Advice} advice */
function adviceLines({ why, setting, risk }) {
  return [element("p", {}, why), ...(setting ? [element("p", {}, element("code", {}, setting)), aside(`Risk: ${risk}`)] : [])];
}

/**
 * Replaces the rows of a list, unless text in it is selected. The keyboard keeps its place.
 * @param {string} selector
 * @param {Node[]} rows
 */
function fill(selector, rows) {
  const [list, selection] = [find(selector), getSelection()];
  if (selection && !selection.isCollapsed && list.contains(selection.anchorNode)) return;
  const focused = list.contains(document.activeElement) ? document.activeElement?.textContent : undefined;
  list.replaceChildren(...rows);
  const buttons = [...list.querySelectorAll("button")];
  if (focused) (buttons.find(({ textContent }) => textContent === focused) ?? buttons[0])?.focus({ preventScroll: true });
}

/**
 * @param {{ hot: { url: string, requests: number }[], costly: { path: string, origin_requests: number, origin_ms: number, causes: Advice[] }[], advice: Advice[] }} top
 * @param {string} site
 * @param {(url: string) => void} choose
 */
export function showTables({ hot, costly, advice }, site, choose) {
  const { host } = new URL(site);
  const short = (/** @type {string} */ url) => (url.startsWith(`${host}/`) ? url.slice(host.length) : url);
  const link = (/** @type {string} */ url) => button(short(url), () => choose(short(url)), { type: "button", title: "Inspect" });
  const number = (/** @type {string} */ text) => element("td", { class: "number" }, text);
  const orNone = (/** @type {Node[]} */ rows, /** @type {number} */ colspan) =>
    rows.length > 0 ? rows.slice(0, ROWS) : [element("tr", {}, element("td", { colspan }, "Nothing has been reported."))];

  fill("#hot", orNone(hot.map(({ url, requests }) => element("tr", {}, element("td", {}, link(url)), number(count(requests)))), 2));
  const costs = costly.map(({ path, origin_requests, origin_ms, causes }) => {
    const named = causes.slice(0, 2).map(({ cause, names }) => [cause, names.join(", ")].filter(Boolean).join(": "));
    const cell = element("td", {}, link(path), element("span", { class: "aside" }, named.join("; ")));
    return element("tr", {}, cell, number(count(origin_requests)), number(duration(origin_ms)));
  });
  fill("#costly", orNone(costs, 3));
  const items = advice.slice(0, 3).map((each) => {
    const where = each.paths?.length ? `, as for ${each.paths.map(short).join(", ")}` : "";
    return element("li", {}, element("p", {}, element("strong", {}, plural(each.origin_requests, "origin request")), where), ...adviceLines(each));
  });
  fill("#advice", items.length > 0 ? items : [element("li", {}, "Nothing has reached the origin lately.")]);
}

/** @param {any} report */
export function inspection({ why, causes, key, variants, origin }) {
  const variant = (/** @type {any} */ { state, status, bytes, fresh_for, tags }) =>
    aside([state, `status ${status}`, plural(bytes, "byte"), fresh_for > 0 && `fresh for ${count(fresh_for)} s`, tags.length > 0 && `tags: ${tags.join(", ")}`].filter(Boolean).join(" · "));
  const verdict = origin?.cacheable ? `cacheable for ${count(origin.lifetime)} s` : `not cacheable (${origin?.reason})`;
  return [
    element("p", {}, element("strong", {}, why)),
    ...causes.flatMap(adviceLines),
    aside(`Key: ${key}`),
    ...variants.map(variant),
    ...(origin ? [aside(`The origin: ${origin.status ?? "no answer"}, ${verdict}`)] : []),
  ];
}
