// The members of Express 4's request and response that handlers use.
"use strict";

const http = require("node:http");

const MAX_QUERY_DEPTH = 5;

/** @type {Record<string, string>} */
const MEDIA_TYPES = {
  bin: "application/octet-stream",
  css: "text/css",
  csv: "text/csv",
  gif: "image/gif",
  html: "text/html",
  jpeg: "image/jpeg",
  jpg: "image/jpeg",
  js: "application/javascript",
  json: "application/json",
  pdf: "application/pdf",
  png: "image/png",
  svg: "image/svg+xml",
  text: "text/plain",
  txt: "text/plain",
  urlencoded: "application/x-www-form-urlencoded",
  xml: "application/xml",
  zip: "application/zip",
};

/** @param {string} name A media type, an extension or a file name. */
function mediaType(name) {
  return name.includes("/") ? name : (MEDIA_TYPES[name.replace(/.*\./, "").toLowerCase()] ?? MEDIA_TYPES.bin);
}

/**
 * @param {string} pattern Such as `text/*`.
 * @param {string} type
 */
function matches(pattern, type) {
  const parts = type.split("/");
  return pattern.split("/").every((part, index) => part === "*" || part === parts[index]);
}

/**
 * Repeated keys and `a[]=1` give arrays, and `a[b]=1` an object.
 * @param {string} text
 */
function parseQuery(text) {
  /** @type {Record<string, any>} */
  const query = {};
  for (const [key, value] of new URLSearchParams(text)) {
    const isNested = /^[^[\]]+(\[[^[\]]+\])*(\[\])?$/.test(key);
    const isList = isNested && /\[\d?\]$/.test(key);
    const names = isNested ? (isList ? key.replace(/\[\d?\]$/, "") : key).replaceAll("]", "").split("[") : [key];
    if (names.includes("__proto__") || names.length > MAX_QUERY_DEPTH + 1) continue;
    const last = /** @type {string} */ (names.pop());
    let parent = query;
    for (const name of names) {
      if (!Object.hasOwn(parent, name) || typeof parent[name] !== "object" || Array.isArray(parent[name])) {
        parent[name] = {};
      }
      parent = parent[name];
    }
    parent[last] = Object.hasOwn(parent, last) ? [parent[last], value].flat() : isList ? [value] : value;
  }
  return query;
}

class Request extends http.IncomingMessage {
  /** @type {unknown} */
  body = {};
  /** @type {Record<string, string>} Path parameters come as X-Fission-Params-* headers instead. */
  params = {};
  baseUrl = "";
  protocol = "http";
  secure = false;
  /** @type {Response | undefined} */
  res;
  /** @type {Record<string, any> | undefined} */
  #query;

  get originalUrl() {
    return this.url ?? "/";
  }

  get path() {
    return this.originalUrl.split("?", 1)[0];
  }

  get query() {
    return (this.#query ??= parseQuery(this.originalUrl.slice(this.path.length)));
  }

  set query(query) {
    this.#query = query;
  }

  get hostname() {
    return this.headers.host?.replace(/:\d+$/, "");
  }

  get ip() {
    return this.socket.remoteAddress;
  }

  get xhr() {
    return String(this.get("x-requested-with")).toLowerCase() === "xmlhttprequest";
  }

  /** @param {string} name */
  get(name) {
    return this.headers[name.toLowerCase().replace(/^referrer$/, "referer")];
  }

  /** @param {string} name */
  header(name) {
    return this.get(name);
  }

  /** @param {(string | string[])[]} types */
  is(...types) {
    const actual = (this.headers["content-type"] ?? "").split(";")[0].trim().toLowerCase();
    const found = types.flat().find((type) => matches(type === "multipart" ? "multipart/*" : mediaType(type), actual));
    return found && actual ? (found.includes("*") ? actual : found) : false;
  }

  /** @param {(string | string[])[]} types */
  accepts(...types) {
    const ranges = (this.headers.accept || "*/*")
      .split(",")
      .map((range) => ({ pattern: range.split(";")[0].trim(), weight: Number(/;\s*q=([\d.]+)/.exec(range)?.[1] ?? 1) }))
      .filter(({ weight }) => weight > 0)
      .sort((a, b) => b.weight - a.weight)
      .map(({ pattern }) => pattern);
    if (types.length === 0) return ranges;
    return ranges.flatMap((range) => types.flat().filter((type) => matches(range, mediaType(type))))[0] ?? false;
  }
}

/**
 * @typedef {object} CookieOptions
 * @property {string} [domain]
 * @property {Date} [expires]
 * @property {boolean} [httpOnly]
 * @property {number} [maxAge] In milliseconds.
 * @property {string} [path]
 * @property {boolean | string} [sameSite]
 * @property {boolean} [secure]
 */

class Response extends http.ServerResponse {
  /** @type {Record<string, unknown>} */
  locals = {};

  /** @param {number | string} code */
  status(code) {
    this.statusCode = Number(code);
    return this;
  }

  /** @param {number} code */
  sendStatus(code) {
    return this.status(code)
      .type("text")
      .send(http.STATUS_CODES[code] ?? String(code));
  }

  /** @param {string} name */
  get(name) {
    return this.getHeader(name);
  }

  /**
   * @param {string | Record<string, unknown>} name
   * @param {unknown} [value]
   */
  set(name, value) {
    if (typeof name !== "string") {
      for (const [field, given] of Object.entries(name)) this.set(field, given);
    } else if (name.toLowerCase() === "content-type") {
      const isText = /^(text\/[^;]+|application\/(json|javascript))$/.test(String(value));
      this.setHeader(name, isText ? `${value}; charset=utf-8` : String(value));
    } else {
      this.setHeader(name, Array.isArray(value) ? value.map(String) : String(value));
    }
    return this;
  }

  /**
   * @param {string | Record<string, unknown>} name
   * @param {unknown} [value]
   */
  header(name, value) {
    return this.set(name, value);
  }

  /**
   * @param {string} name
   * @param {string | string[]} value
   */
  append(name, value) {
    return this.set(name, [this.get(name) ?? [], value].flat());
  }

  /** @param {string} name */
  type(name) {
    return this.set("Content-Type", mediaType(name));
  }

  /** @param {string} name */
  contentType(name) {
    return this.type(name);
  }

  /** @param {string} field */
  vary(field) {
    return this.append("Vary", field);
  }

  /** @param {string} [fileName] */
  attachment(fileName) {
    if (!fileName) return this.set("Content-Disposition", "attachment");
    const quoted = JSON.stringify(fileName.replace(/.*\//, ""));
    return this.type(fileName.replace(/.*\//, "")).set("Content-Disposition", `attachment; filename=${quoted}`);
  }

  /** @param {string} url */
  location(url) {
    return this.set("Location", encodeURI(url).replace(/%25([\da-f]{2})/gi, "%$1"));
  }

  /**
   * @param {number | string} statusOrUrl
   * @param {string} [url]
   */
  redirect(statusOrUrl, url) {
    this.status(url === undefined ? 302 : statusOrUrl).location(url ?? String(statusOrUrl));
    return this.type("text").send(`${http.STATUS_CODES[this.statusCode]}. Redirecting to ${this.get("Location")}`);
  }

  /**
   * @param {string} name
   * @param {unknown} value
   * @param {CookieOptions} [options]
   */
  cookie(name, value, { domain, expires, httpOnly, maxAge, path = "/", sameSite, secure } = {}) {
    const text = typeof value === "object" ? `j:${JSON.stringify(value)}` : String(value);
    const end = maxAge === undefined ? expires : new Date(Date.now() + Number(maxAge));
    const site = sameSite === true ? "strict" : sameSite;
    const parts = [
      `${name}=${encodeURIComponent(text)}`,
      maxAge !== undefined && `Max-Age=${Math.floor(maxAge / 1000)}`,
      domain && `Domain=${domain}`,
      `Path=${path}`,
      end && `Expires=${end.toUTCString()}`,
      httpOnly && "HttpOnly",
      secure && "Secure",
      site && `SameSite=${site[0].toUpperCase()}${site.slice(1)}`,
    ];
    return this.append("Set-Cookie", parts.filter(Boolean).join("; "));
  }

  /**
   * @param {string} name
   * @param {CookieOptions} [options]
   */
  clearCookie(name, options) {
    return this.cookie(name, "", { ...options, expires: new Date(0), maxAge: undefined });
  }

  /**
   * @param {unknown} value
   * @returns {this}
   */
  json(value) {
    if (!this.hasHeader("Content-Type")) this.type("json");
    return this.send(JSON.stringify(value));
  }

  /**
   * @param {unknown} [body]
   * @returns {this}
   */
  send(body) {
    if (this.statusCode === 204 || this.statusCode === 304) {
      for (const name of ["Content-Type", "Content-Length", "Transfer-Encoding"]) this.removeHeader(name);
      return this.end();
    }
    if (body === undefined || body === null) return this.set("Content-Length", 0).end();
    if (typeof body !== "string" && !(body instanceof Uint8Array)) return this.json(body);
    if (!this.hasHeader("Content-Type")) this.type(typeof body === "string" ? "html" : "bin");
    this.removeHeader("Transfer-Encoding");
    return this.set("Content-Length", Buffer.byteLength(body)).end(body);
  }
}

module.exports = { Request, Response };
