// The two loops that would otherwise cross between wasm and the runtime at every step. `js.rs` imports them.

/**
 * The names of `headers`, each followed by a comma.
 * @param {Headers} headers
 */
export function headerNames(headers) {
  let names = "";
  for (const name of headers.keys()) names += `${name},`;
  return names;
}

/**
 * A promise of what `finish` makes of `promise`, or of `undefined` if that takes longer than `milliseconds`.
 * @param {Promise<unknown>} promise
 * @param {number | undefined} milliseconds
 * @param {(threw: boolean, outcome: unknown) => unknown} finish
 */
export function finishWithin(promise, milliseconds, finish) {
  /** @type {number | null} */
  let timer = null;
  /** @type {(threw: boolean) => (outcome: unknown) => unknown} */
  const end = (threw) => (outcome) => {
    clearTimeout(timer);
    return finish(threw, outcome);
  };
  return new Promise((resolve, reject) => {
    if (milliseconds !== undefined) timer = setTimeout(resolve, milliseconds);
    promise.then(resolve, reject);
  }).then(end(false), end(true));
}
