// Polls the site through the command's server, and sends what the two forms ask.

import { element, find, write } from "../../www/js/dom.js";
import { LATE, inspection, showOrigins, showTables, showTraffic } from "./views.js";

const EVERY = 5000;

/**
 * @param {string} route
 * @param {object} [body]
 * @returns {Promise<{ site?: string, answer?: any, error?: string }>}
 */
async function call(route, body) {
  const init = { headers: { "dashboard-key": location.hash.slice(1) }, ...(body && { method: "POST", body: JSON.stringify(body) }) };
  try {
    return await (await fetch(`/api/${route}`, init)).json();
  } catch {
    return { error: "herdgate dashboard has stopped. Start it again, and open the link that it prints." };
  }
}

/** @type {string | undefined} */
let answeredAt;

/**
 * What is amiss with figures that did arrive.
 * @param {{ scope: string, now: number, step_ms: number, timeline: { at: number }[] }} top
 */
function caveat({ scope, now, step_ms: step, timeline }) {
  if (scope !== "fleet") return "No shield answered, so these figures are from one isolate only.";
  const newest = timeline.at(-1)?.at;
  if (newest === undefined) return "No traffic has been reported yet. Isolates report up to 30 s late.";
  return now - newest - step > 2 * LATE ? "No traffic has been reported for over a minute. The site is idle, or its figures are late." : "";
}

async function refresh() {
  const [stats, top] = await Promise.all([call("stats"), call("top")]);
  const error = stats.error ?? top.error;
  if (top.site) write(find("#site"), top.site);
  document.body.toggleAttribute("data-old", Boolean(error));
  if (error) {
    const since = answeredAt ? ` The figures below are from ${answeredAt}.` : "";
    return write(find("#notice"), `${top.site ? "The site does not answer: " : ""}${error.replace(/\.?$/, ".")}${since}`);
  }
  answeredAt = new Date().toLocaleTimeString();
  write(find("#updated"), `Updated ${answeredAt}`);
  write(find("#notice"), caveat(top.answer));
  showTraffic(top.answer);
  showOrigins(stats.answer, top.answer);
  showTables(top.answer, String(top.site), choose);
}

/** @param {string} selector */
const input = (selector) => /** @type {HTMLInputElement} */ (find(selector));

/**
 * Puts a URL from a table in the inspect form. One with a `*` is for the operator to complete.
 * @param {string} url
 */
function choose(url) {
  const field = input("#inspect [name=url]");
  field.value = url;
  field.focus();
  if (url.includes("*")) field.setSelectionRange(url.indexOf("*"), url.indexOf("*") + 1);
  else field.form?.requestSubmit();
}

/**
 * @param {string} route
 * @param {(data: Record<string, string>) => object} toBody
 * @param {(answer: any, data: Record<string, string>) => Node[]} show
 */
function connect(route, toBody, show) {
  const form = /** @type {HTMLFormElement} */ (find(`#${route}`));
  const result = find(".result", form);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const data = /** @type {Record<string, string>} */ (Object.fromEntries(new FormData(form)));
    result.replaceChildren("Asking the site…");
    const { answer, error } = await call(route, toBody(data));
    result.replaceChildren(...(error ? [element("p", {}, element("strong", {}, "That failed: "), error)] : show(answer, data)));
  });
}

connect(
  "inspect",
  ({ url, headers, probe }) => ({ url, headers: headers.split("\n").filter((line) => line.trim()), probe: Boolean(probe) }),
  inspection,
);
connect(
  "purge",
  ({ field, what, soft }) => ({ [field]: [what.trim()], soft: Boolean(soft) }),
  (_, { what, soft }) => [element("p", {}, `${soft ? "Soft-purged" : "Purged"} ${what.trim()} at ${new Date().toLocaleTimeString()}.`)],
);

addEventListener("hashchange", () => location.reload());
// Each poll costs the site two requests, so a page that nobody is looking at makes none.
for (;;) {
  await refresh();
  await new Promise((resolve) => setTimeout(resolve, EVERY));
  if (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
}
