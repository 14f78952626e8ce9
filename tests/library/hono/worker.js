// A Hono app whose routes answer as the rig's origin tells them to.

import { herdgate } from "herdgate/hono";
import { Hono } from "hono";
import { except } from "hono/combine";
import { compress } from "hono/compress";
import { getCookie, setCookie } from "hono/cookie";
import { HTTPException } from "hono/http-exception";

export { HerdgateShield } from "herdgate";

async function page(c) {
  const response = await fetch(c.env.ORIGIN + c.req.path, {
    headers: { "x-user": c.get("user") ?? "", "x-url": c.req.url, "x-id": c.req.param("id") ?? "" },
  });
  const text = await response.text();
  if (response.status === 500) throw new Error(text);
  if (response.status === 403) throw new HTTPException(403, { message: text });
  for (const name of ["cache-control", "vary"]) c.header(name, response.headers.get(name) ?? undefined);
  if (response.headers.has("x-login")) setCookie(c, "session", "inner");
  c.set("rendered", text);
  return c.text(text, response.status);
}

/** A body that never ends, and tells the origin when its last reader has gone. */
function endless(c) {
  const body = new ReadableStream({
    start: (controller) => controller.enqueue(new Uint8Array(1)),
    cancel: () => c.executionCtx.waitUntil(fetch(c.env.ORIGIN + c.req.path)),
  });
  return c.body(body, 403);
}

const app = new Hono();
app.onError((error, c) => (error instanceof HTTPException ? error.getResponse() : c.text(`onError: ${error.message}`, 500)));
app.notFound((c) => c.text("no such page", 404));

app.use(async (c, next) => {
  const visitor = c.req.header("x-visitor");
  if (visitor === "banned") return c.text("go away", 401);
  if (visitor) {
    c.header("x-before", visitor);
    setCookie(c, "visitor", visitor);
  }
  if (c.req.header("x-language")) c.header("vary", "X-Language");
  if (c.req.header("x-read-body")) await c.req.text();
  c.set("user", getCookie(c, "user"));
  await next();
  if (c.req.header("x-discard")) {
    await c.res.body.cancel();
    c.res = new Response(`discarded a ${c.res.status}`);
  }
  const wait = c.req.header("x-wait");
  if (wait) await fetch(c.env.ORIGIN + wait);
  if (visitor) c.header("x-after", visitor);
  c.header("x-seen", JSON.stringify({ url: c.req.url, error: c.error?.message, rendered: c.get("rendered") }));
});

app.use(except("/uncached/*", herdgate()));
app.use("/twice/*", herdgate());
app.use("/gzip/*", compress());
app.use("/deflate/*", compress({ encoding: "deflate" }));
app.use(async (c, next) => {
  await next();
  c.header("x-inner", "ran");
});

app.get("/files/*", (c) => c.text(`file ${c.req.path}`, 200, { "cache-control": "max-age=60" }));
app.get("/account/*", (c) => {
  if (!getCookie(c, "_ga")) setCookie(c, "session", "new");
  return c.text(`${getCookie(c, "_ga")} ${c.req.query("utm")}`, 200, { "cache-control": "private" });
});
app.get("/old/:seconds", (c) => c.body(null, 301, { location: `/new${new URL(c.req.url).search}`, "cache-control": `max-age=${c.req.param("seconds")}` }));
app.get("/endless/*", endless);
app.post("/search", async (c) => c.text(`found ${await c.req.text()}`, 200, { "cache-control": "max-age=60" }));
app.post("/:folder/:id/", async (c) => c.text(`saved ${await c.req.text()}`));
app.get("/:folder/:id/", page);

export default {
  fetch: (request, env, ctx) => app.fetch(request, env, request.headers.has("x-no-ctx") ? undefined : ctx),
};
