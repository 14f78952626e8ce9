const TIMEOUT = 20_000;

/**
 * `no-store` also skips the browser's cache lock, which would send identical GETs one after another.
 * @param {string} url
 * @param {RequestInit} [options]
 */
export const send = (url, options) =>
  fetch(url, { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT), ...options });

/** Not `randomUUID`, which a page on plain HTTP does not have. */
export const randomId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);
