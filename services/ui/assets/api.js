// Calls the page's server.

import { current, linkWith, query } from "./location.js";

const TOKEN_KEY = "tapline-token";

/** The server answered with an error. */
export class Refused extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Moves the token of `tapline ui` out of the address bar, so that a link that is shared does not carry it. */
export function takeToken() {
  const token = current().get("token");
  if (token) {
    // Unlike a cookie, this is not sent to other ports of the same host.
    localStorage.setItem(TOKEN_KEY, token);
    history.replaceState(null, "", linkWith({ token: null }));
  }
}

/**
 * @param {string} name
 * @param {import("./location.js").Parameters} parameters
 * @param {AbortSignal} [signal]
 */
export function get(name, parameters, signal) {
  return call(`api/${name}?${query(parameters)}`, { signal });
}

/**
 * @param {string} name
 * @param {object} body
 */
export function post(name, body) {
  return call(`api/${name}`, { method: "POST", body: JSON.stringify(body) });
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Refused ? error.message : "Tapline does not answer";
}

/**
 * @param {string} url
 * @param {RequestInit} options
 */
async function call(url, options) {
  const token = localStorage.getItem(TOKEN_KEY);
  const response = await fetch(url, { ...options, headers: token ? { authorization: `Bearer ${token}` } : {} });
  if (!response.ok) {
    throw new Refused(response.status, await response.text());
  }
  return response.json();
}
