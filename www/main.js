const REQUESTS = 40;
const output = /** @type {HTMLOutputElement} */ (document.querySelector("output"));

/** @param {string} url */
const get = async (url) => (await fetch(url, { cache: "no-store" })).json();

/** @param {string} endpoint */
async function burst(endpoint) {
  const id = crypto.randomUUID();
  const started = performance.now();
  await Promise.all(Array.from({ length: REQUESTS }, () => get(`/demo/${endpoint}?id=${id}`)));
  const elapsed = Math.round(performance.now() - started);
  const { calls } = await get(`/demo/calls?id=${id}`);
  return `${REQUESTS} requests took ${elapsed} ms. Calls to the origin: ${calls}.`;
}

for (const button of document.querySelectorAll("button")) {
  button.addEventListener("click", async () => {
    output.value = "Sending…";
    output.value = await burst(button.value).catch(() => "The demo origin is not running: use npm start.");
  });
}
