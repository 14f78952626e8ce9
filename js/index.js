// The npm package's API. The cache is in the wasm; this file checks arguments and converts values.
// types/index.d.ts documents it.

import { decode, encode } from "./codec.js";
import { copy, freeze, survey } from "./tree.js";
import { counter, increment, purge, reserveDecoded, respond, value, valueHit } from "./wasm.js";

export { HerdgateShield } from "./wasm.js";

/** @import * as api from "./types/index.js" */

/**
 * One stored value. The wasm gives the same object for as long as its entry is in memory.
 * @typedef {import("./codec.js").Encoded & { kept?: { tree: unknown, canFreeze: boolean } }} Stored
 */

const WHERE = "Pass both on from your handler: async fetch(request, env, ctx) { new Herdgate(env, ctx) }";

/** Requests that a handler was given. Caching one again would have it wait for its own answer. */
const inner = new WeakSet();

/** @implements {api.Herdgate} */
export class Herdgate {
  #env;
  #ctx;

  /**
   * @param {object} env
   * @param {api.Context} ctx
   */
  constructor(env, ctx) {
    if (typeof env !== "object" || env === null) throw new TypeError(`Herdgate needs the Worker's env. ${WHERE}`);
    if (typeof ctx?.waitUntil !== "function") {
      throw new TypeError(`Herdgate needs the request's ctx, for its waitUntil. ${WHERE}`);
    }
    this.#env = env;
    this.#ctx = ctx;
  }

  /**
   * @param {string} key
   * @param {api.ValueOptions} options
   * @param {() => unknown} compute
   * @returns {Promise<any>}
   */
  async value(key, options, compute) {
    checkText("the key", key);
    if (typeof options !== "object" || options === null || typeof compute !== "function") {
      throw new TypeError('value takes a key, options and a function: value("key", { ttl: "5m" }, async () => ...)');
    }
    const { beta, frozen } = options;
    /** @type {Stored} */
    const stored =
      valueHit(this.#env, key, typeof beta === "number" ? beta : undefined) ??
      (await value(this.#env, this.#ctx, key, json(options), async () => encode(await compute())));

    if (stored.kept === undefined) {
      const tree = decode(stored);
      if (stored.kind !== "json") return tree;
      const { bytes, canFreeze } = survey(tree);
      if (!reserveDecoded(this.#env, key, stored, bytes)) return tree;
      stored.kept = { tree, canFreeze };
    }
    const { tree, canFreeze } = stored.kept;
    if (frozen !== true || !canFreeze) return copy(tree);
    if (!Object.isFrozen(tree)) freeze(tree);
    return tree;
  }

  /**
   * @param {Request<any, any>} request
   * @param {api.Handler} handler
   * @returns {Promise<Response>}
   */
  async cache(request, handler) {
    checkRequest(request);
    if (typeof handler !== "function") throw new TypeError("cache takes a request, and a function that answers one");
    if (inner.has(request)) return handler(request);
    return respond(request, this.#env, this.#ctx, async (/** @type {Request} */ sent) => {
      inner.add(sent);
      return handler(sent);
    });
  }

  /**
   * @param {Request<any, any>} request
   * @returns {Promise<Response>}
   */
  async proxy(request) {
    checkRequest(request);
    if (inner.has(request)) throw new TypeError("this request is being cached already; send it on with fetch()");
    return respond(request, this.#env, this.#ctx);
  }

  /** @param {api.Purge} what */
  async purge(what) {
    await purge(this.#env, this.#ctx, json(what));
  }

  /**
   * @param {string} name
   * @param {api.Step} [step]
   */
  async increment(name, step = {}) {
    checkText("a counter's name", name);
    await increment(this.#env, this.#ctx, name, json(step));
  }

  /**
   * @param {string} name
   * @returns {Promise<number>}
   */
  async counter(name) {
    checkText("a counter's name", name);
    return counter(this.#env, this.#ctx, name);
  }
}

/**
 * In UTF-8 every lone surrogate becomes the same character, so two names would become one.
 * @param {string} what
 * @param {unknown} text
 */
function checkText(what, text) {
  if (typeof text !== "string") throw new TypeError(`${what} must be a string, not ${text === null ? text : typeof text}`);
  if (!text.isWellFormed()) throw new TypeError(`${what}, ${JSON.stringify(text)}, holds half of a surrogate pair`);
}

/** @param {unknown} request */
function checkRequest(request) {
  if (!(request instanceof Request)) throw new TypeError("the first argument must be a Request (in Hono, c.req.raw)");
}

/**
 * Options as JSON for the wasm, which checks them. NaN and Infinity go as text, since null would mean "not set".
 * @param {unknown} options
 */
function json(options) {
  return JSON.stringify(options ?? null, (name, item) => {
    if (typeof item === "string") checkText(`a string in the options (at ${JSON.stringify(name)})`, item);
    return typeof item === "bigint" || (typeof item === "number" && !Number.isFinite(item)) ? String(item) : item;
  });
}
