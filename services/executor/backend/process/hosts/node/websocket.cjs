// The server's end of a WebSocket, with the common methods and events of the `ws` package.
"use strict";

const { createHash } = require("node:crypto");
const { EventEmitter } = require("node:events");

const { MAX_CONTROL_BYTES, Opcode, Violation, decoder, encode } = require("./frames.cjs");
const { describe } = require("./loader.cjs");

const HANDSHAKE_SUFFIX = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
const CLOSE_TIMEOUT_MILLIS = 30_000;
const State = { CONNECTING: 0, OPEN: 1, CLOSING: 2, CLOSED: 3 };
const utf8 = new TextDecoder("utf-8", { fatal: true });

/** @typedef {(error?: Error | null) => void} Callback */

/** @type {Set<WebSocket>} */
const clients = new Set();

/** @param {any} data */
function bytesOf(data) {
  if (ArrayBuffer.isView(data)) return Buffer.from(data.buffer, data.byteOffset, data.byteLength);
  return Buffer.from(typeof data === "number" ? String(data) : (data ?? ""));
}

/** @param {Buffer} bytes */
function textOf(bytes) {
  try {
    return utf8.decode(bytes);
  } catch {
    throw new Violation(1007, "invalid UTF-8");
  }
}

class WebSocket extends EventEmitter {
  readyState = State.OPEN;
  #socket;
  #isIgnoringInput = false;
  /** @type {[number, Buffer]} */
  #ending = [1006, Buffer.alloc(0)];

  /**
   * @param {import("node:stream").Duplex} socket
   * @param {string} protocol
   */
  constructor(socket, protocol) {
    super();
    this.#socket = socket;
    this.protocol = protocol;
    const decode = decoder((opcode, payload) => this.#receive(opcode, payload));
    socket.on("data", (bytes) => {
      try {
        if (!this.#isIgnoringInput) decode(bytes);
      } catch (error) {
        this.#hangUp(error instanceof Violation ? error.code : 1011);
        if (!(error instanceof Violation)) console.error(describe(error));
      }
    });
    socket.on("end", () => socket.end());
    socket.on("close", () => {
      this.readyState = State.CLOSED;
      clients.delete(this);
      this.#dispatch("close", [...this.#ending], { code: this.#ending[0], reason: String(this.#ending[1]) });
    });
  }

  get bufferedAmount() {
    return this.#socket.writableLength;
  }

  /**
   * @param {unknown} data
   * @param {{ binary?: boolean } | Callback} [options]
   * @param {Callback} [done]
   */
  send(data, options, done) {
    if (typeof options === "function") [options, done] = [{}, options];
    const isBinary = options?.binary ?? !["string", "number"].includes(typeof data);
    this.#write(isBinary ? Opcode.BINARY : Opcode.TEXT, bytesOf(data), done);
  }

  /** @param {unknown} [data] */
  ping(data) {
    this.#write(Opcode.PING, bytesOf(typeof data === "function" ? "" : data));
  }

  /** @param {unknown} [data] */
  pong(data) {
    this.#write(Opcode.PONG, bytesOf(data));
  }

  /**
   * @param {number} [code]
   * @param {string | Buffer} [reason]
   */
  close(code, reason) {
    if (this.readyState !== State.OPEN) return;
    const payload = code ? Buffer.concat([Buffer.from([code >> 8, code & 0xff]), bytesOf(reason)]) : Buffer.alloc(0);
    this.#write(Opcode.CLOSE, payload);
    this.readyState = State.CLOSING;
    setTimeout(() => this.terminate(), CLOSE_TIMEOUT_MILLIS).unref();
  }

  terminate() {
    this.#socket.destroy();
  }

  /**
   * @param {string} type
   * @param {(event: object) => void} listener
   */
  addEventListener(type, listener) {
    this.on(`event:${type}`, listener);
  }

  /**
   * @param {number} opcode
   * @param {Buffer} payload
   * @param {Callback} [done]
   */
  #write(opcode, payload, done) {
    if (opcode >= Opcode.CLOSE && payload.length > MAX_CONTROL_BYTES) throw new RangeError("more than 125 bytes");
    if (this.readyState === State.OPEN) this.#socket.write(encode(opcode, payload), done);
    else if (done) process.nextTick(done, new Error("the WebSocket is not open"));
  }

  /**
   * @param {number} opcode
   * @param {Buffer} payload
   */
  #receive(opcode, payload) {
    if (this.#isIgnoringInput) return;
    if (opcode === Opcode.CLOSE) {
      if (payload.length === 1) throw new Violation(1002, "half a close code");
      const code = payload.length ? payload.readUInt16BE() : undefined;
      this.#ending = [code ?? 1005, payload.subarray(2)];
      this.#hangUp(code);
    } else if (opcode > Opcode.CLOSE) {
      if (opcode === Opcode.PING) this.pong(payload);
      this.emit(opcode === Opcode.PING ? "ping" : "pong", payload);
    } else {
      const isBinary = opcode === Opcode.BINARY;
      this.#dispatch("message", [payload, isBinary], { data: isBinary ? payload : textOf(payload) });
    }
  }

  /**
   * Notifies both Node-style (`on`) and browser-style (`addEventListener`) listeners.
   * @param {string} type
   * @param {unknown[]} values
   * @param {object} fields
   */
  #dispatch(type, values, fields) {
    const event = { type, target: this, ...fields };
    this.emit(type, ...values);
    this.emit(`event:${type}`, event);
    /** @type {any} */ (this)[`on${type}`]?.(event);
  }

  /** @param {number} [code] */
  #hangUp(code) {
    this.#isIgnoringInput = true;
    this.close(code);
    this.#socket.end();
  }
}
Object.assign(WebSocket.prototype, State);

/**
 * Completes the handshake and calls `handler(ws, clients)`.
 * @param {import("node:http").IncomingMessage} request
 * @param {import("node:stream").Duplex} socket
 * @param {Buffer} readAhead
 * @param {Function | undefined} handler
 */
async function serveWebSocket(request, socket, readAhead, handler) {
  socket.on("error", () => socket.destroy());
  const { upgrade, "sec-websocket-key": key, "sec-websocket-version": version } = request.headers;
  if (!handler || request.method !== "GET" || upgrade?.toLowerCase() !== "websocket" || !key || version !== "13") {
    const status = handler ? "400 Bad Request" : "500 Internal Server Error";
    socket.resume().end(`HTTP/1.1 ${status}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n`);
    return;
  }
  const proof = createHash("sha1").update(`${key}${HANDSHAKE_SUFFIX}`).digest("base64");
  const protocol = request.headers["sec-websocket-protocol"]?.split(",")[0].trim() ?? "";
  const head = ["HTTP/1.1 101 Switching Protocols", "Connection: Upgrade", "Upgrade: websocket"];
  head.push(`Sec-WebSocket-Accept: ${proof}`, ...(protocol ? [`Sec-WebSocket-Protocol: ${protocol}`] : []));
  socket.write(`${head.join("\r\n")}\r\n\r\n`);
  if (readAhead.length) socket.unshift(readAhead);
  const ws = new WebSocket(socket, protocol);
  clients.add(ws);
  try {
    await handler(ws, clients);
  } catch (error) {
    console.error(describe(error));
    ws.close(1011);
  }
}

module.exports = { serveWebSocket };
