// Runs one Node.js function behind Fission's runtime protocol.
"use strict";

const { AsyncLocalStorage } = require("node:async_hooks");
const http = require("node:http");
const net = require("node:net");
const path = require("node:path");
const { Readable, pipeline } = require("node:stream");

const { BadRequest, parseBody, readBody } = require("./body.cjs");
const { Request, Response } = require("./express.cjs");
const { describe, loadHandler } = require("./loader.cjs");
const { serveWebSocket } = require("./websocket.cjs");

const BACKLOG = 4096;
const MAX_HEAD_BYTES = 1 << 20;
const MAX_LOAD_REQUEST_BYTES = 4 << 20;
// Set by `tapline run`, whose caller is the function's author.
const SHOW_ERRORS = Boolean(process.env.TAPLINE_HOST_SHOW_ERRORS);

/** @type {Function | undefined} */
let handler;
let loading = false;
let stopping = false;
let inFlight = 0;

/**
 * Follows a handler into its timers and callbacks, so that a throw there fails the right request.
 * @type {AsyncLocalStorage<Response>}
 */
const currentResponse = new AsyncLocalStorage();

/**
 * @param {Request} request
 * @param {Response} response
 */
async function route(request, response) {
  if (request.method === "POST" && ["/specialize", "/v2/specialize"].includes(request.path)) {
    await specialize(request, response);
  } else if (handler) {
    request.body = await parseBody(request);
    await currentResponse.run(response, invoke, handler, request, response);
  } else if (request.path === "/healthz") {
    sendText(response, 200, "");
  } else {
    sendText(response, 500, "Generic container: no requests supported");
  }
}

/**
 * @param {Request} request
 * @param {Response} response
 */
async function specialize(request, response) {
  const { filepath, functionName } = await readLoadRequest(request);
  if (handler || loading) throw new BadRequest(400, "Not a generic container");
  loading = true;
  try {
    handler = await loadHandler(filepath, functionName);
    sendText(response, 202, "");
  } catch (error) {
    sendText(response, 500, describe(error));
  } finally {
    loading = false;
  }
}

/** @param {Request} request */
async function readLoadRequest(request) {
  const body = await readBody(request, MAX_LOAD_REQUEST_BYTES);
  if (request.path === "/specialize") {
    return { filepath: path.resolve(process.env.USERFUNCVOL || "/userfunc", "user"), functionName: "" };
  }
  try {
    const { filepath, functionName } = JSON.parse(body.toString());
    return { filepath: path.resolve(filepath), functionName: String(functionName ?? "") };
  } catch {
    throw new BadRequest(400, "A load request is a JSON object with a filepath");
  }
}

/**
 * The number of declared parameters tells a handler that calls back from one that returns its result.
 * @param {Function} userFunction
 * @param {Request} request
 * @param {Response} response
 */
async function invoke(userFunction, request, response) {
  const context = { request, response };
  if (userFunction.length >= 2) {
    await userFunction(context, reply.bind(null, response));
    return;
  }
  const result = await (userFunction.length === 0 ? userFunction() : userFunction(context));
  if (response.headersSent) return;
  if (result === undefined || result === null) {
    throw new TypeError(`the function returned ${result} instead of { status, body, headers }`);
  }
  reply(response, result.status, result.body, result.headers);
}

/**
 * @param {Response} response
 * @param {number} [status] Without one, the handler is taken to write to the response by itself.
 * @param {unknown} [body]
 * @param {Record<string, unknown>} [headers]
 */
function reply(response, status, body, headers) {
  if (!status) return;
  response.status(status).set(headers ?? {});
  if (body instanceof Readable) {
    pipeline(body, response, (error) => {
      if (error && error.code !== "ERR_STREAM_PREMATURE_CLOSE") console.error(describe(error));
    });
  } else {
    response.send(body);
  }
}

/**
 * @param {Response | undefined} response
 * @param {unknown} error
 */
function fail(response, error) {
  const refused = error instanceof BadRequest;
  if (!refused) console.error(describe(error));
  if (!response || response.writableEnded) return;
  if (response.headersSent) {
    // Only a cut connection can tell the client that the body is incomplete.
    response.destroy();
    return;
  }
  for (const name of response.getHeaderNames()) response.removeHeader(name);
  if (refused) {
    sendText(response, error.status, error.message);
  } else {
    sendText(response, 500, SHOW_ERRORS ? `${describe(error)}\n` : "Internal server error");
  }
}

/**
 * @param {Response} response
 * @param {number} status
 * @param {string} text
 */
function sendText(response, status, text) {
  response.status(status).type("text").send(text);
}

function exitIfDrained() {
  // Exit explicitly, since idle connections and the function's own timers would keep the process alive.
  if (stopping && inFlight === 0) process.exit(0);
}

/** @param {import("node:events").EventEmitter} work */
function countUntilClosed(work) {
  inFlight += 1;
  work.once("close", () => {
    inFlight -= 1;
    exitIfDrained();
  });
}

/** @type {object} */
const options = { IncomingMessage: Request, ServerResponse: Response, maxHeaderSize: MAX_HEAD_BYTES, noDelay: true };
const server = http.createServer(options, (incoming, outgoing) => {
  const request = /** @type {Request} */ (incoming);
  const response = /** @type {Response} */ (outgoing);
  request.res = response;
  countUntilClosed(response);
  route(request, response).catch((error) => fail(response, error));
});
server.on("upgrade", (request, socket, readAhead) => {
  countUntilClosed(socket);
  serveWebSocket(request, socket, readAhead, handler);
});
// The router owns every time limit, and closing an idle connection would race with its next request.
server.keepAliveTimeout = server.headersTimeout = server.requestTimeout = 0;

process.on("SIGTERM", () => {
  stopping = true;
  // The HTTP server's own close() would also cut a response that has ended but is still being sent.
  net.Server.prototype.close.call(server);
  exitIfDrained();
});

const address = { host: process.env.TAPLINE_HOST_ADDRESS || "127.0.0.1", port: Number(process.env.PORT || 8888) };
server.listen({ ...address, backlog: BACKLOG }, () => {
  // These handlers are installed only now, since a failure to listen must end the process.
  process.on("uncaughtException", (error) => fail(currentResponse.getStore(), error));
  process.on("unhandledRejection", (error) => fail(currentResponse.getStore(), error));
});
