// Every `fetch()` in the fleet ends here. Only the rig's origin can be reached.

export default {
  fetch(request, env) {
    const { host, pathname, searchParams } = new URL(request.url);
    // Options for Cloudflare do not cross a socket, so this path shows them. `pad` makes it large and cacheable.
    if (pathname.endsWith("/__cf")) {
      const pad = " ".repeat(Number(searchParams.get("pad")));
      return new Response(JSON.stringify(request.cf ?? {}) + pad, { headers: pad ? { "cache-control": "max-age=600", vary: searchParams.get("vary") ?? "" } : {} });
    }
    // Under this folder, the origin is told.
    if (pathname.startsWith("/__zone/")) {
      request = new Request(request, { headers: [...request.headers, ["x-uses-zone-cache", request.cf?.cacheLevel !== "bypass"]] });
    }
    // A zone may have several hosts, so any name under the reserved `.test` is the zone's own.
    if (env.HOSTS.includes(host) || host.endsWith(".test")) return env.NEXT.fetch(request);
    throw new Error(`the rig has no route to ${host}`);
  },
};
