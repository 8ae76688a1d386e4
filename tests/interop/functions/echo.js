// See flask_echo.py.
const { createHash } = require("node:crypto");
const { existsSync } = require("node:fs");
const { Readable } = require("node:stream");
const { setTimeout: sleep } = require("node:timers/promises");

async function* pieces() {
  yield "first\n";
  while (!existsSync("/userfunc/gate")) await sleep(10);
  yield "last\n";
}

// For a WebSocket, the runtime passes the socket in place of the context.
module.exports = async (context) => {
  const { request } = context;
  if (!request) return context.on("message", (message) => context.send(message.toString().toUpperCase()));
  if (request.path === "/stream") return { status: 200, body: Readable.from(pieces()) };
  const digest = createHash("sha256").update(request.body ?? "").digest("hex");
  return { status: 200, body: `${request.method} ${digest}` };
};
