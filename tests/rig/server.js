import { once } from "node:events";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";

/** A loopback HTTP server. Subclasses supply `handle(request, body, response)`. */
export class Server {
  #server = createServer({ maxHeaderSize: 256 * 1024 }, async (request, response) => {
    const body = await buffer(request).catch(() => null);
    if (body) await this.handle(request, body, response);
  });
  #port = 0;

  get url() {
    return `http://127.0.0.1:${this.#port}`;
  }

  /** Node's own server, for `upgrade` listeners and the like. */
  get http() {
    return this.#server;
  }

  /** After `close()`, listens on the same port again. */
  async listen() {
    // Closing an idle connection would race with workerd reusing it.
    this.#server.keepAliveTimeout = 0;
    this.#server.listen({ host: "127.0.0.1", port: this.#port, backlog: 4096 });
    await once(this.#server, "listening");
    this.#port = this.#server.address().port;
  }

  close() {
    this.#server.close();
    this.#server.closeAllConnections();
  }
}
