import { Server } from "./server.js";
import { sleep, until } from "./wait.js";

/**
 * A scriptable origin. A script is an answer, `{ status, headers, body, delay }` with every part
 * optional, or a function from a call to one. A function that returns nothing writes to
 * `call.response` itself. A call is `{ n, method, url, path, headers, body, start, end }`, where
 * `n` counts from 1 within its route and the times are `performance.now()`.
 */
export class Origin extends Server {
  calls = [];
  /** Requests being answered now, and the most there have been at once. */
  active = 0;
  peak = 0;
  /** While true, every request is counted and then has its connection reset. */
  dead = false;
  #routes = [];
  #now;

  constructor(now = Date.now) {
    super();
    this.#now = now;
  }

  /**
   * Scripts a path, or a prefix that ends in `*`; the newest matching route wins. Gives
   * `{ path, calls, called(n), script }`, whose script can be replaced at any time.
   */
  on(pattern, script) {
    const path = pattern.replace(/\*$/, "");
    const calls = [];
    const route = {
      path,
      calls,
      script,
      matches: (asked) => (path === pattern ? asked === path : asked.startsWith(path)),
      called: (n = 1) => until(() => calls.length >= n, `origin call ${n} to ${pattern}`),
    };
    this.#routes.unshift(route);
    return route;
  }

  /** Scripts a path that nothing has used yet, and everything below it. */
  page(script, folder = "") {
    return this.on(`${folder}/page-${this.#routes.length}/*`, script);
  }

  resetCounts() {
    this.calls = [];
    this.peak = this.active;
  }

  async handle(request, body, response) {
    const { method, url, headers } = request;
    const [path] = url.split("?");
    const route = this.#routes.find(({ matches }) => matches(path));
    const call = { method, url, path, headers, body, response, start: performance.now() };
    call.n = route?.calls.push(call);
    this.calls.push(call);
    this.peak = Math.max(this.peak, ++this.active);
    const ended = () => {
      if (call.end === undefined) this.active -= 1;
      call.end ??= performance.now();
    };
    response.once("close", ended);
    if (this.dead) {
      request.socket.resetAndDestroy();
      return;
    }

    const stamp = () => response.setHeader("date", new Date(this.#now()).toUTCString());
    stamp();
    const script = route?.script ?? { status: 404, body: "no such route" };
    const answer = typeof script === "function" ? await script(call) : script;
    if (!answer) return;
    if (answer.delay) await sleep(answer.delay);
    stamp();
    response.statusCode = answer.status ?? 200;
    for (const [name, value] of Object.entries(answer.headers ?? {})) response.setHeader(name, value);
    response.end(answer.body);
    ended();
  }
}
