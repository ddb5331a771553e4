// What sandbar-bench runs in workerd: Worker Loader behind Sandbar's two run routes.
// A loaded worker cannot evaluate new source, so a call to a live one runs the
// code that it was loaded with.

/** @param {string} body Statements that end by returning a value. */
const load = (body) => ({
  compatibilityDate: "2026-01-01",
  mainModule: "main.js",
  globalOutbound: null,
  modules: {
    "main.js": `let count = 0; const run = (input) => { ${body} };
      export default { fetch: (request) => Response.json({ result: run(Number(request.url.split("/").pop())) }) };`,
  },
});

export default {
  /** @param {any} request @param {any} env */
  async fetch(request, env) {
    const { code, name, input } = await request.json();
    const worker = name ? env.LOADER.get(name, () => load(code)) : env.LOADER.load(load(code));
    return worker.getEntrypoint().fetch(`http://worker/${input}`);
  },
};
