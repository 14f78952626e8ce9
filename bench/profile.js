// One isolate's CPU time, from V8's sampling profiler.

import { median } from "./report.js";

/** @typedef {{ nodes: { id: number, callFrame: { functionName: string } }[], samples: number[], timeDeltas: number[] }} Profile */

const NOT_RUNNING = ["(idle)", "(program)", "(root)"];

/**
 * The milliseconds that the first isolate of a rig with `inspect` spends in code and in collecting garbage during `work`.
 * @param {import("./contenders.js").Rig} rig
 * @param {() => Promise<unknown>} work
 */
export async function cpuDuring(rig, work) {
  const { call, close } = await rig.inspector("isolate-0");
  await call("Profiler.enable");
  await call("Profiler.setSamplingInterval", { interval: 100 });
  await call("Profiler.start");
  await work();
  /** @type {Profile} */
  const { nodes, samples, timeDeltas } = (await call("Profiler.stop")).profile;
  await close();
  const running = new Set(nodes.filter((node) => !NOT_RUNNING.includes(node.callFrame.functionName)).map((node) => node.id));
  // A sample's own delta includes all the time for which the isolate was not running before it.
  return (samples.filter((id) => running.has(id)).length * median(timeDeltas)) / 1000;
}
