// XFetch's odds over the end of a lifetime. The numbers come from the rule that the Worker runs.

import { element, write } from "./dom.js";
import { count, duration, percent } from "./format.js";
import { Surface } from "./surface.js";

/** @import { Curve } from "./types.js" */

export function createCurve() {
  const canvas = element("canvas", { role: "img", "aria-label": "The chance of a refresh, which rises towards expiry" });
  const summary = element("p");
  const surface = new Surface(canvas);
  return {
    node: element("div", { class: "curve" }, element("h3", {}, "The odds of a refresh, over one lifetime"), summary, canvas),
    /** @param {Curve} curve */
    show(curve) {
      const typical = curve.medianHeadStart > 0 ? `${duration(curve.medianHeadStart)} before expiry` : "only at expiry";
      write(
        summary,
        `At ${count(curve.readsPerSecond)} reads a second in each isolate, a refresh typically starts ${typical}, ` +
          `and ${percent(curve.inTime)} start early enough to finish in time.`,
      );
      surface.show(() => draw(surface, curve));
    },
  };
}

/**
 * @param {Surface} surface
 * @param {Curve} curve
 */
function draw(surface, { points, cost }) {
  const [left, right, top, floor] = [36, surface.width - 2, 24, surface.height - 20];
  const span = points[0][0];
  const x = (/** @type {number} */ before) => right - (before / span) * (right - left);
  const y = (/** @type {number} */ chance) => floor - chance * (floor - top);

  const late = x(Math.min(cost, span));
  surface.box("waiting", [late, top, right - late, floor - top], 0, 0.12);
  surface.label("too late to finish in time", right, 12, { colour: "waiting-text", align: "right" });
  for (const chance of [0, 0.5, 1]) {
    surface.line("line", [left, y(chance), right, y(chance)]);
    surface.label(percent(chance), left - 5, y(chance), { align: "right", size: 11 });
  }
  for (let before = 1000; before < span; before += 1000) {
    surface.label(`−${before / 1000} s`, x(before), floor + 12, { align: "center", size: 11 });
  }
  surface.label("expiry", right, floor + 12, { align: "right", size: 11 });

  for (const [column, colour] of /** @type {const} */ ([[2, "fresh"], [1, "fetch"]])) {
    const pen = surface.use(colour, 1, 2.5);
    for (const point of points) pen.lineTo(x(point[0]), y(point[column]));
    pen.stroke();
    pen.lineTo(right, floor);
    pen.lineTo(left, floor);
    pen.globalAlpha = 0.12;
    pen.fill();
  }
  // The first half of a lifetime has no refreshes, so the labels always have room there.
  surface.label("a refresh has begun", left + 6, y(0.86), { colour: "fresh-text", bold: true });
  surface.label("this read starts one", left + 6, y(0.73), { colour: "fetch", bold: true });
  surface.label("never before half-time", left + 6, y(0.09), { size: 11 });
}
