import type { Context } from "./index.js";

export { HerdgateShield } from "./index.js";

/** The proxy Worker: the cache in front of `ORIGIN`. */
declare const worker: {
  fetch(request: Request, env: object, ctx: Context): Response | Promise<Response>;
};
export default worker;
