// Distance between regions, and the six connections of an object.

import { env } from "cloudflare:workers";
import { count, currentObject, realNow, sleep, switches, tally, unlessAborted } from "./state.js";

/** How many bytes of one body may be in transit. */
const WINDOW = 4 << 20;

/** The region of the running object, or else of this isolate. */
export const here = () => currentObject()?.record.region ?? env.RIG.region;

export const isFar = (from, to) => Boolean(from && to && from !== to);

/** One way between two regions. */
export async function cross(from, to, what, signal) {
  const start = realNow();
  if (switches.recording) tally.legs.push({ from, to, what, start, end: start + switches.distance });
  await unlessAborted(sleep(switches.distance), signal);
}

/** A default reader would cut a native body into pieces of 4 KiB, which the runtime's own transport does not. */
function readerOf(body) {
  let reader;
  try {
    reader = body.getReader({ mode: "byob" });
  } catch {
    // A script's stream, whose chunks come as they were made.
    return body.getReader();
  }
  let buffer = new ArrayBuffer(256 << 10);
  const read = async () => {
    const { done, value } = await reader.read(new Uint8Array(buffer));
    buffer = value?.buffer;
    return { done, value: done ? undefined : value.slice() };
  };
  return { read, cancel: (reason) => reader.cancel(reason) };
}

/** A body whose every chunk, and whose end, comes `switches.distance` later. */
export function carry(body) {
  const { distance } = switches;
  const { readable, writable } = new IdentityTransformStream();
  const [reader, writer] = [readerOf(body), writable.getWriter()];
  let delivered = Promise.resolve();
  const later = (deliver) => {
    const due = realNow() + distance;
    delivered = delivered.then(() => due > realNow() && sleep(due - realNow())).then(deliver);
    delivered.catch((error) => reader.cancel(error).catch(() => {}));
  };
  const pump = async () => {
    let inTransit = 0;
    for (let next = await reader.read(); !next.done; next = await reader.read()) {
      const [chunk, size] = [next.value, next.value.byteLength];
      later(() => writer.write(chunk).then(() => (inTransit -= size)));
      if ((inTransit += size) > WINDOW) await delivered;
    }
  };
  pump().then(() => later(() => writer.close()), (error) => later(() => writer.abort(error)));
  writer.closed.catch((error) => reader.cancel(error).catch(() => {}));
  return pipeable(readable);
}

/** The runtime can pipe a body from the network into a `FixedLengthStream`, but not one end of another such pair. */
function pipeable(body) {
  const reader = readerOf(body);
  const pull = async (controller) => {
    const { done, value } = await reader.read();
    if (!done) return controller.enqueue(value);
    controller.close();
    controller.byobRequest?.respond(0);
  };
  return new ReadableStream({ type: "bytes", pull, cancel: (reason) => reader.cancel(reason) });
}

/** A response on its way back from the region `from`. */
export async function bringBack(response, from, what, signal) {
  const to = here();
  if (!isFar(from, to)) return response;
  const carried = response.body ? new Response(carry(response.body), response) : response;
  await cross(from, to, what, signal);
  return carried;
}

/** The same body, read only on demand. `read(reader)` stands in for each read. */
export function relay(body, read) {
  const reader = readerOf(body);
  const pull = async (controller) => {
    const { done, value } = await read(reader);
    if (done) controller.close();
    else controller.enqueue(value);
  };
  return new ReadableStream({ pull, cancel: (reason) => reader.cancel(reason) }, { highWaterMark: 0 });
}

export const withBody = (request, body) => new Request(request, { method: request.method, body });

/** Of one object's calls, six may await their headers at once. The others wait their turn. */
export class Connections {
  #open = 0;
  #queue = [];

  async use(call, signal) {
    const turn = Promise.withResolvers();
    if (this.#open < switches.connections) {
      this.#open += 1;
      turn.resolve();
    } else {
      count("connectionWaits");
      this.#queue.push(turn.resolve);
    }
    try {
      await unlessAborted(turn.promise, signal);
      return await call();
    } finally {
      turn.promise.then(() => (this.#queue.length > 0 ? this.#queue.shift()() : (this.#open -= 1)));
    }
  }
}
