// JavaScript values to bytes and back. A value comes back as it went in, or is refused.
// A change to this format needs a new JS_KIND in src/workers/bundle.rs.

/** @typedef {{ kind: string, bytes: Uint8Array }} Encoded */
/** @typedef {(string | number)[]} Path */

const MAX_DEPTH = 256;

/**
 * What JSON would lose is written as null, and put back from a list of `[path, type, text]`.
 * @type {Record<string, (text: string) => unknown>}
 */
const REVIVERS = {
  undefined: () => undefined,
  number: Number,
  bigint: BigInt,
  date: (text) => new Date(Number(text)),
};

/**
 * @param {unknown} value
 * @returns {Encoded}
 */
export function encode(value) {
  // Bytes are copied, because the callback may go on to change its own.
  if (isExactly(Uint8Array, value)) return { kind: "bytes", bytes: value.slice() };
  if (isExactly(ArrayBuffer, value)) return { kind: "buffer", bytes: new Uint8Array(value.slice(0)) };
  /** @type {[Path, string, string][]} */
  const patches = [];
  const tree = toJson(value, [], [], patches);
  // JSON.stringify escapes a lone surrogate, so UTF-8 does not replace it.
  return { kind: "json", bytes: new TextEncoder().encode(JSON.stringify([tree, patches])) };
}

/**
 * @param {Encoded} encoded
 * @returns {unknown}
 */
export function decode({ kind, bytes }) {
  if (kind === "bytes") return bytes.slice();
  if (kind === "buffer") return bytes.slice().buffer;
  const root = JSON.parse(new TextDecoder().decode(bytes));
  for (const [path, type, text] of root[1]) {
    let [parent, key] = [root, 0];
    for (const next of path) [parent, key] = [parent[key], next];
    parent[key] = REVIVERS[type](text);
  }
  return root[0];
}

/**
 * @param {any} value
 * @param {Path} path
 * @param {object[]} ancestors
 * @param {[Path, string, string][]} patches
 * @returns {unknown}
 */
function toJson(value, path, ancestors, patches) {
  const type = typeof value;
  if (value === null || type === "string" || type === "boolean") return value;
  if (Number.isFinite(value) && !Object.is(value, -0)) return value;
  if (type in REVIVERS || isExactly(Date, value)) {
    const text = Object.is(value, -0) ? "-0" : String(value?.valueOf());
    patches.push([[...path], type === "object" ? "date" : type, text]);
    return null;
  }
  const fault = type === "object" ? faultIn(value, ancestors) : `is a ${type}`;
  if (fault) throw new TypeError(`the value cannot be cached: ${spell(path)} ${fault}`);

  ancestors.push(value);
  const copy = Array.isArray(value) ? value.slice() : { ...value };
  for (const key of Array.isArray(copy) ? copy.keys() : Object.keys(copy)) {
    path.push(key);
    copy[key] = toJson(copy[key], path, ancestors, patches);
    path.pop();
  }
  ancestors.pop();
  return copy;
}

/**
 * @param {object} value
 * @param {object[]} ancestors
 */
function faultIn(value, ancestors) {
  if (ancestors.includes(value)) return "refers to an object that contains it";
  if (ancestors.length >= MAX_DEPTH) return `is nested more than ${MAX_DEPTH} deep`;
  if (Object.getOwnPropertySymbols(value).some((key) => Object.prototype.propertyIsEnumerable.call(value, key))) {
    return "has a symbol as a key";
  }
  const prototype = Object.getPrototypeOf(value);
  if (prototype === Object.prototype) return undefined;
  if (prototype === null) return "has no prototype; copy it with { ...object }";
  if (isExactly(Array, value)) {
    const keys = Object.keys(value);
    const isDense = keys.length === value.length && (keys.at(-1) ?? "-1") === String(value.length - 1);
    return isDense ? undefined : "is an array with holes or named properties";
  }
  const isBytes = ArrayBuffer.isView(value) || value instanceof ArrayBuffer;
  const advice = isBytes
    ? "bytes must be the whole value, as a Uint8Array or an ArrayBuffer"
    : "convert it to plain objects and arrays";
  return `is an instance of ${prototype.constructor?.name || "a class"}; ${advice}`;
}

/**
 * Whether `value` is of this class, and not of a subclass that would be lost.
 * @template T
 * @param {{ prototype: T }} type
 * @param {unknown} value
 * @returns {value is T}
 */
function isExactly(type, value) {
  return typeof value === "object" && value !== null && Object.getPrototypeOf(value) === type.prototype;
}

/** @param {Path} path */
function spell(path) {
  const step = (/** @type {string | number} */ key) =>
    /^[a-z_$][\w$]*$/i.test(`${key}`) ? `.${key}` : `[${JSON.stringify(key)}]`;
  return `value${path.slice(0, 20).map(step).join("")}${path.length > 20 ? "..." : ""}`;
}
