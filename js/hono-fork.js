// Gives the rest of a Hono chain a request and a response of its own.
//
// `next()` runs on the same Context as the middleware outside it. But a shared copy must hold none of the outer
// middleware's headers, and a refresh runs while that middleware is still at work on another response. So the
// members that hold this state are redirected to a second Context, for code that runs under `next()` only.

import { AsyncLocalStorage } from "node:async_hooks";

/** @import { Context } from "hono" */

const RESPONSE = "res finalized error header status newResponse body text json html redirect".split(" ");
const REQUEST = ["raw", "routeIndex"];

/** @type {AsyncLocalStorage<Context[]>} The forks that the running code is inside. */
const forks = new AsyncLocalStorage();

/**
 * @param {Context} c
 * @param {Request} request
 * @returns {{ context: Context, run: (next: () => Promise<void>) => Promise<void> }}
 */
export function fork(c, request) {
  /** @type {Context} */
  const context = Reflect.construct(c.constructor, [request]);
  const isInside = () => forks.getStore()?.includes(context) ?? false;
  redirect(c, context, RESPONSE, isInside);
  redirect(c.req, { raw: request, routeIndex: c.req.routeIndex }, REQUEST, isInside);
  return { context, run: (next) => forks.run([...(forks.getStore() ?? []), context], next) };
}

/**
 * @param {object} outer
 * @param {object} inner
 * @param {string[]} names
 * @param {() => boolean} isInside
 */
function redirect(outer, inner, names, isInside) {
  const original = Object.create(Object.getPrototypeOf(outer), Object.getOwnPropertyDescriptors(outer));
  for (const name of names) {
    const isField = Object.getOwnPropertyDescriptor(outer, name)?.writable;
    // Accessors need the real object as `this`, for its private fields.
    const receiver = isField ? original : outer;
    Object.defineProperty(outer, name, {
      configurable: true,
      get: () => (isInside() ? Reflect.get(inner, name) : Reflect.get(original, name, receiver)),
      set(value) {
        if (isInside()) Reflect.set(inner, name, value);
        else Reflect.set(original, name, value, receiver);
      },
    });
  }
}
