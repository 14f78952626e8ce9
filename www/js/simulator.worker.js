// Runs the simulator off the main thread, so that no setting can make the page stutter.

import init, { Demo } from "../pkg/sim.js";

/** Virtual milliseconds between looks at the real clock. The results do not depend on it. */
const SLICE = 4;

const ready = init();
/** @type {Map<string, Demo>} */
const demos = new Map();

/** @param {import("./types.js").Order} order */
function carryOut({ chapter, query, acts, until, budget }) {
  let setup;
  if (query !== undefined) {
    demos.get(chapter)?.free();
    demos.set(chapter, new Demo(chapter, query));
    setup = demos.get(chapter)?.setup();
  }
  const demo = /** @type {Demo} */ (demos.get(chapter));
  for (const act of acts) demo.act(act);
  const deadline = performance.now() + budget;
  while (demo.step(SLICE, until) && performance.now() < deadline);
  return { setup, frame: demo.frame() };
}

addEventListener("message", async ({ data: order }) => {
  try {
    await ready;
    postMessage({ chapter: order.chapter, ...carryOut(order) });
  } catch (error) {
    postMessage({ chapter: order.chapter, error: String(error) });
  }
});
