// See flask_mirror.py.
const { createHash } = require("node:crypto");
const { Readable } = require("node:stream");

const ok = (body) => ({ status: 200, body });

const RESPONSES = {
  "/attachment": (response) => response.attachment("€.csv").cookie("a", { b: "c d" }) && ok("a,b"),
  "/buffer": () => ok(Buffer.from([255])),
  "/empty": () => ok(undefined),
  "/error": () => Promise.reject(new Error("mark_error")),
  "/log": () => ok([console.log("mark_stdout"), console.error("mark_stderr")]),
  "/nothing": () => undefined,
  "/redirect": (response) => response.redirect(301, "/next place") ?? {},
  "/stream": () => ok(Readable.from(["a", "b"])),
  "/text": () => ({ ...ok("é"), headers: { "Content-Type": "text/csv", "X-A": ["1", "2"] } }),
};

module.exports = async ({ request, response }) => {
  if (request.path in RESPONSES) return RESPONSES[request.path](response);
  const { method, path, originalUrl, hostname, protocol, params, query, headers, body } = request;
  const parsed = Buffer.isBuffer(body) ? createHash("sha256").update(body).digest("hex") : body;
  return ok({ line: [method, path, originalUrl, hostname, protocol], params, query, headers, parsed });
};
