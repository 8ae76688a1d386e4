// Parses request bodies ahead of the handler, for the content types that Fission's image does.
"use strict";

const querystring = require("node:querystring");
const zlib = require("node:zlib");

/** @typedef {import("node:http").IncomingMessage} IncomingMessage */

const BODY_LIMIT = parseSize(process.env.BODY_PARSER_LIMIT || "1mb");

/** A request that the host turns down by itself. */
class BadRequest extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {string} text A number of bytes, or one such as `512kb` or `1.5MB`. */
function parseSize(text) {
  const size = /^(\d+(?:\.\d+)?) *([kmgt]?)b?$/.exec(text.trim().toLowerCase());
  if (!size) throw new Error(`BODY_PARSER_LIMIT is '${text}', not a size such as 1mb`);
  return Math.floor(Number(size[1]) * 1024 ** ["", "k", "m", "g", "t"].indexOf(size[2]));
}

/** @param {number} limit */
function tooLarge(limit) {
  return new BadRequest(413, `The request's body is over ${limit} bytes (BODY_PARSER_LIMIT)`);
}

/**
 * @param {IncomingMessage} request
 * @param {number} limit
 */
async function readBody(request, limit) {
  const pieces = [];
  let size = 0;
  try {
    // An oversized body is read to its end too, or the client might never see the refusal.
    for await (const piece of request) {
      size += piece.length;
      if (size <= limit) pieces.push(piece);
    }
  } catch {
    throw new BadRequest(400, "The request's body was cut short");
  }
  if (size > limit) throw tooLarge(limit);
  return Buffer.concat(pieces);
}

/**
 * Any other type gives `{}`, and leaves the stream for the handler to read.
 * @param {IncomingMessage} request
 * @returns {Promise<unknown>}
 */
async function parseBody(request) {
  const { headers } = request;
  const hasBody = "content-length" in headers || "transfer-encoding" in headers;
  const parse = hasBody && parserFor((headers["content-type"] ?? "").toLowerCase());
  if (!parse) return {};
  const body = await readBody(request, BODY_LIMIT);
  try {
    return parse(decompress(body, headers["content-encoding"]?.toLowerCase() ?? "identity"));
  } catch (error) {
    if (error instanceof BadRequest) throw error;
    if (Object(error).code === "ERR_BUFFER_TOO_LARGE") throw tooLarge(BODY_LIMIT);
    throw new BadRequest(400, `The request's body is malformed: ${Object(error).message}`);
  }
}

/**
 * @param {string} contentType
 * @returns {((body: Buffer) => unknown) | undefined}
 */
function parserFor(contentType) {
  const type = contentType.split(";")[0].trim();
  const charset = /charset="?([\w-]+)/.exec(contentType)?.[1] ?? "utf-8";
  const decode = (/** @type {Buffer} */ body) => new TextDecoder(charset).decode(body);
  if (type === "application/json") return (body) => parseJson(decode(body));
  if (type === "application/x-www-form-urlencoded") return (body) => ({ ...querystring.parse(decode(body)) });
  if (type === "application/octet-stream") return (body) => body;
  return type.startsWith("text/") ? decode : undefined;
}

/** @param {string} text */
function parseJson(text) {
  if (text === "") return {};
  if (!/^\s*[[{]/.test(text)) throw new SyntaxError("JSON must be an object or an array");
  return JSON.parse(text);
}

/**
 * @param {Buffer} body
 * @param {string} encoding
 */
function decompress(body, encoding) {
  if (encoding === "identity") return body;
  if (encoding === "gzip" || encoding === "deflate") return zlib.unzipSync(body, { maxOutputLength: BODY_LIMIT });
  throw new BadRequest(415, `The content encoding '${encoding}' is not supported`);
}

module.exports = { BadRequest, parseBody, readBody };
