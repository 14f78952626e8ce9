// One strategy's column in a figure: its stage, its charts and its totals.

import { ceiling, drawAnswers, drawSeries } from "./charts.js";
import { element, write } from "./dom.js";
import { count, duration, percent } from "./format.js";
import { drawStage } from "./stage.js";
import { Surface } from "./surface.js";

/** @import { Bucket, Charts, Frame, Setup, Totals } from "./types.js" */

/** How much of an endless run the charts show, in milliseconds. */
const WINDOW = 20_000;

/** @type {[keyof Totals, string, string, (value: number) => string][]} */
const TOTALS = [
  ["fetches", "Origin fetches", "fetch", count],
  ["peak", "Peak at once", "fetch", count],
  ["p50", "Median wait", "waiting", duration],
  ["p99", "p99 wait", "waiting", duration],
  ["stale", "Stale", "stale", percent],
  ["failed", "Failed", "failed", percent],
];

/**
 * @param {string} kind
 * @param {string} caption
 */
function chart(kind, caption) {
  const canvas = element("canvas", { role: "img", "aria-label": `Chart over time: ${caption}` });
  const key = element("span");
  const node = element("div", { class: `chart ${kind}` }, element("p", {}, caption, key), canvas);
  return { node, key, surface: new Surface(canvas) };
}

export class Lane {
  title = element("h3");
  /** @type {Bucket[]} */
  buckets = [];
  #first = 0;
  /** How many of the last buckets will be sent again. */
  #open = 0;
  #load = chart("load", "Origin load");
  #waits = chart("waits", "Wait");
  #answers = chart("answers", "How visitors were served");
  #calls;
  #stage;
  #totals = TOTALS.map(([name, , colour]) => element("dd", { class: colour, "data-total": name }));

  /** @param {boolean} objects whether to chart the shield's busiest object */
  constructor(objects) {
    const label = "Visitors reach isolates, which fetch from the origin. The totals below give the outcome.";
    const canvas = element("canvas", { class: "stage", role: "img", "aria-label": label });
    this.#stage = new Surface(canvas);
    this.#waits.key.append(element("i", {}, "median"), element("i", {}, "p99"));
    this.#calls = objects ? chart("calls", "Busiest object") : undefined;
    const charts = [this.#calls, this.#load, this.#waits, this.#answers].flatMap((one) => one?.node ?? []);
    const totals = TOTALS.map(([, name], index) => element("div", {}, element("dt", {}, name), this.#totals[index]));
    const readings = element("div", { class: "readings" }, ...charts, element("dl", { class: "totals" }, ...totals));
    this.node = element("div", { class: "lane" }, this.title, canvas, readings);
  }

  /**
   * @param {Charts | null} charts
   * @param {Setup} setup
   * @param {boolean} restarted
   */
  record(charts, setup, restarted) {
    if (restarted) [this.buckets, this.#first, this.#open] = [[], 0, 0];
    if (!charts) return;
    const end = this.#first + this.buckets.length - this.#open + charts.settled.length + charts.open.length;
    const kept = this.buckets.slice(0, Math.max(0, this.buckets.length - this.#open));
    this.buckets = [...kept, ...charts.settled, ...charts.open].slice(-span(setup));
    [this.#first, this.#open] = [end - this.buckets.length, charts.open.length];
  }

  /**
   * @param {Frame} frame
   * @param {number} index
   * @param {Setup} setup
   */
  drawStage(frame, index, setup) {
    this.#stage.show((surface) => drawStage(surface, frame.lanes[index].scene, setup.lanes[index], setup));
  }

  /**
   * @param {Totals} totals
   * @param {Setup} setup
   * @param {Bucket[]} everyLane what the scales must hold
   */
  drawReadings(totals, setup, everyLane) {
    const history = { buckets: this.buckets, span: span(setup), first: this.#first, bucket: setup.bucket };
    /** @type {(name: "load" | "calls" | "p99", least: number) => number} */
    const top = (name, least) => ceiling(Math.max(least, ...everyLane.map((bucket) => bucket[name])));
    const { capacity } = setup.values;
    write(this.#load.key, `capacity ${capacity}`);
    if (this.#calls) write(this.#calls.key, "limit");
    this.#load.surface.show((surface) =>
      drawSeries(surface, history, {
        colour: "fetch", series: [["load", 0.9]], top: top("load", capacity * 2), format: count, limit: capacity,
      }),
    );
    this.#calls?.surface.show((surface) =>
      drawSeries(surface, history, {
        colour: "shield", series: [["calls", 0.9]], top: top("calls", setup.objectLimit * 2), format: (calls) => `${count(calls)} calls/s`, limit: setup.objectLimit,
      }),
    );
    this.#waits.surface.show((surface) =>
      drawSeries(surface, history, {
        colour: "waiting", series: [["p99", 0.4], ["p50", 1]], top: top("p99", 500), format: duration,
      }),
    );
    this.#answers.surface.show((surface) => drawAnswers(surface, history));
    TOTALS.forEach(([name, , , format], index) => {
      const node = this.#totals[index];
      write(node, format(totals[name]));
      node.dataset.value = String(totals[name]);
      node.toggleAttribute("data-zero", totals[name] === 0);
    });
  }
}

/** @param {Setup} setup */
const span = (setup) => (setup.duration ?? WINDOW) / setup.bucket;
