// Runs one Node.js function behind Fission's runtime protocol, as the node-env image does.
"use strict";

const { AsyncLocalStorage } = require("node:async_hooks");
const http = require("node:http");
const net = require("node:net");
const path = require("node:path");
const { Readable, pipeline } = require("node:stream");

const { describe } = require("./errors.cjs");
const { provide } = require("./libraries.cjs");
const { loadHandler } = require("./loader.cjs");
const { VOLUME } = require("./modules.cjs");

/** @type {typeof import("express")} */
const express = require(provide("express"));
/** @type {typeof import("ws")} */
const { WebSocketServer } = require(provide("ws"));

/** @typedef {import("express").Request} Request */
/** @typedef {import("express").Response} Response */

const BACKLOG = 4096;
const MAX_HEAD_BYTES = 1 << 20;
const MAX_LOAD_REQUEST_BYTES = 4 << 20;
const BODY_LIMIT = process.env.BODY_PARSER_LIMIT || "1mb";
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
function route(request, response) {
  if (handler) {
    currentResponse.run(response, invoke, handler, request, response).catch((error) => fail(response, error));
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
  const load = parseLoadRequest(request);
  if (!load) return sendText(response, 400, "A load request is a JSON object with a filepath");
  if (handler || loading) return sendText(response, 400, "Not a generic container");
  loading = true;
  try {
    handler = await loadHandler(load);
    sendText(response, 202, "");
  } catch (error) {
    sendText(response, 500, describe(error));
  } finally {
    loading = false;
  }
}

/**
 * @param {Request} request
 * @returns {import("./loader.cjs").LoadRequest | undefined}
 */
function parseLoadRequest({ path: url, body }) {
  if (url === "/specialize") return { target: path.join(VOLUME, "user"), entryPoint: "", isVersion1: true };
  try {
    const { filepath, functionName } = JSON.parse(body);
    return { target: path.resolve(filepath), entryPoint: String(functionName ?? ""), isVersion1: false };
  } catch {
    return undefined;
  }
}

/**
 * Answers a request whose body a parser has refused. Express knows an error handler by its four parameters.
 * @param {{ status?: number, message: string }} error
 * @param {Request} _request
 * @param {Response} response
 * @param {import("express").NextFunction} next
 */
function refuseBody(error, _request, response, next) {
  if (!error.status) return next(error);
  const problem = error.status === 413 ? `it is over ${BODY_LIMIT} (BODY_PARSER_LIMIT)` : error.message;
  sendText(response, error.status, `The request's body is refused: ${problem}`);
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
  console.error(describe(error));
  if (!response || response.writableEnded) return;
  if (response.headersSent) {
    // Only a cut connection can tell the client that the body is incomplete.
    response.destroy();
    return;
  }
  // These headers describe the body that the handler meant to send.
  for (const name of response.getHeaderNames()) if (name.startsWith("content-")) response.removeHeader(name);
  if (SHOW_ERRORS) sendText(response, 500, `${describe(error)}\n`);
  else response.status(500).send("Internal server error");
}

/**
 * Calls `handler(ws, clients)`. A throw, there or in one of the socket's listeners, closes only that socket.
 * @param {Function} userFunction
 * @param {import("ws").WebSocket} ws
 */
async function serveWebSocket(userFunction, ws) {
  const abort = (/** @type {unknown} */ error) => {
    console.error(describe(error));
    ws.close(1011);
    return true;
  };
  const emit = ws.emit.bind(ws);
  ws.emit = (event, ...values) => {
    try {
      return emit(event, ...values);
    } catch (error) {
      return abort(error);
    }
  };
  try {
    await userFunction(ws, webSockets.clients);
  } catch (error) {
    abort(error);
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

const app = express();
const anyText = express.text({ type: () => true, limit: MAX_LOAD_REQUEST_BYTES });
app.post(/^(\/v2)?\/specialize$/, anyText, specialize);
app.use(express.urlencoded({ extended: false, limit: BODY_LIMIT }));
app.use(express.json({ limit: BODY_LIMIT }));
app.use(express.raw({ limit: BODY_LIMIT }));
app.use(express.text({ type: "text/*", limit: BODY_LIMIT }));
app.use(refuseBody);
app.use(route);

const webSockets = new WebSocketServer({ noServer: true });
const server = http.createServer({ maxHeaderSize: MAX_HEAD_BYTES, noDelay: true }, (request, response) => {
  countUntilClosed(response);
  app(request, response);
});
server.on("upgrade", (request, socket, readAhead) => {
  const userFunction = handler;
  if (!userFunction) return socket.destroy();
  countUntilClosed(socket);
  webSockets.handleUpgrade(request, socket, readAhead, (ws) => serveWebSocket(userFunction, ws));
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
