// Every `fetch()` in the fleet ends here. Only the rig's origin can be reached.

export default {
  fetch(request, env) {
    const { host, pathname } = new URL(request.url);
    // Options for Cloudflare do not cross a socket, so this path shows them.
    if (pathname === "/__cf") return Response.json(request.cf);
    // A zone may have several hosts, so any name under the reserved `.test` is the zone's own.
    if (env.HOSTS.includes(host) || host.endsWith(".test")) return env.NEXT.fetch(request);
    throw new Error(`the rig has no route to ${host}`);
  },
};
