// The cache in front of a handler that rewrites the origin's body and leaves its headers as they were.

import { Herdgate } from "herdgate";

export { HerdgateShield } from "herdgate";

async function doubled(url, headers) {
  const response = await fetch(url, { headers });
  const twice = new TransformStream({ transform: (chunk, output) => [chunk, chunk.slice()].forEach((it) => output.enqueue(it)) });
  return new Response(response.body.pipeThrough(twice), response);
}

export default {
  fetch: (request, env, ctx) => new Herdgate(env, ctx).cache(request, (sent) => doubled(env.ORIGIN + new URL(sent.url).pathname, sent.headers)),
};
