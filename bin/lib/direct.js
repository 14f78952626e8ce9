// Fetches a page from the origin itself, past Cloudflare, as a fill asks for it.

import { createHash } from "node:crypto";
import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import { isIP } from "node:net";
import { Failure } from "./failure.js";

/**
 * The SHA-256 of the page's body. The token is not sent.
 * @param {URL} origin its URL, with or without a base path. An address is asked for the site's own host name.
 * @param {URL} page on the site
 * @param {number} timeout in milliseconds
 */
export async function digestAt(origin, page, timeout) {
  const headers = {
    host: isIP(origin.hostname.replace(/^\[|\]$/g, "")) ? page.host : origin.host,
    "user-agent": "herdgate",
    "accept-encoding": "identity",
    "x-forwarded-host": page.host,
    "x-forwarded-proto": page.protocol.slice(0, -1),
  };
  const options = { path: origin.pathname.replace(/\/$/, "") + page.pathname + page.search, headers, signal: AbortSignal.timeout(timeout) };
  try {
    const [response] = await once((origin.protocol === "https:" ? https : http).get(origin, options), "response");
    const hash = createHash("sha256");
    for await (const chunk of response) hash.update(chunk);
    const coding = response.headers["content-encoding"] ?? "identity";
    if (response.statusCode >= 300) throw new Error(`its status is ${response.statusCode}`);
    if (coding !== "identity") throw new Error(`it sends ${coding} unasked`);
    return hash.digest();
  } catch (error) {
    throw new Failure(`${origin.origin} does not give the page to this machine: ${/** @type {Error} */ (error).message}`);
  }
}
