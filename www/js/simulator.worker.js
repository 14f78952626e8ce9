// Runs the simulator off the main thread, so that no setting can make the page stutter.

/** Virtual milliseconds between looks at the real clock. The results do not depend on it. */
const SLICE = 4;

/** @type {ReturnType<typeof load> | undefined} */
let ready;
/** @type {Map<string, import("../pkg/sim.js").Demo>} */
const demos = new Map();

/** Downloads the wasm before it is compiled, so that a broken connection is not blamed on the browser. */
async function load() {
  const bytes = await fetch(new URL("../pkg/sim_bg.wasm", import.meta.url))
    .then((response) => (response.ok ? response.arrayBuffer() : undefined))
    .catch(() => undefined);
  if (!bytes) throw new Error("its code did not load. Reload the page to try again");
  try {
    const simulator = await import("../pkg/sim.js");
    await simulator.default({ module_or_path: bytes });
    return simulator;
  } catch (cause) {
    const needs = "It needs WebAssembly with SIMD: try a current Firefox or Chrome";
    throw new Error(`this browser could not start it. ${needs}`, { cause });
  }
}

/** @param {import("./types.js").Order} order */
async function carryOut({ chapter, query, acts, until, budget }) {
  const { Demo } = await (ready ??= load());
  let setup;
  if (query !== undefined) {
    demos.get(chapter)?.free();
    demos.set(chapter, new Demo(chapter, query));
    setup = demos.get(chapter)?.setup();
  }
  const demo = /** @type {InstanceType<typeof Demo>} */ (demos.get(chapter));
  for (const act of acts) demo.act(act);
  const deadline = performance.now() + budget;
  while (demo.step(SLICE, until) && performance.now() < deadline);
  return { setup, frame: demo.frame() };
}

addEventListener("message", async ({ data: order }) => {
  const reply = await carryOut(order).catch((error) => ({ error: error.message }));
  postMessage({ chapter: order.chapter, ...reply });
});
