// The pieces that both views are made of.

import { element } from "./dom.js";

/** @typedef {import("./dom.js").Child} Child */

const HEALTH = { failing: "Failing", warning: "Attention", healthy: "Healthy", idle: "Idle" };

/** @param {import("./types.js").Health} health */
export function healthLabel(health) {
  return element("span", { class: `health ${health}` }, HEALTH[health]);
}

/**
 * @param {string} title
 * @param {Child} aside shown beside the title
 * @param {...(Child | Child[])} content
 */
export function card(title, aside, ...content) {
  const header = element("header", {}, element("h2", {}, title), element("div", { class: "aside" }, aside));
  return element("section", { class: "card", "data-key": title, "aria-label": title }, header, ...content);
}

/** @param {[label: string, value: string, isBad?: boolean][]} entries */
export function figures(entries) {
  const figure = (/** @type {(typeof entries)[number]} */ [label, value, isBad]) =>
    element("div", {}, element("dt", {}, label), element("dd", { class: isBad && "bad" }, value));
  return element("dl", { class: "figures" }, entries.map(figure));
}

/**
 * @param {(string | HTMLTableCellElement)[]} headings
 * @param {HTMLTableRowElement[]} rows
 */
export function table(headings, rows) {
  const cells = headings.map((heading) => (typeof heading === "string" ? element("th", {}, heading) : heading));
  const head = element("thead", {}, element("tr", {}, cells));
  return element("div", { class: "scrolls" }, element("table", {}, head, element("tbody", {}, rows)));
}

/**
 * @param {string} key
 * @param {...Child} cells
 */
export function row(key, ...cells) {
  const asCell = (/** @type {Child} */ cell) => (cell instanceof HTMLTableCellElement ? cell : element("td", {}, cell));
  return element("tr", { "data-key": key }, cells.map(asCell));
}

/** @param {string} text */
export function numberHeading(text) {
  return element("th", { class: "number" }, text);
}

/**
 * @param {string} text
 * @param {boolean} [isBad]
 */
export function numberCell(text, isBad) {
  const isNothing = ["–", "0", "0%"].includes(text);
  return element("td", { class: `number ${isBad ? "bad" : isNothing ? "faint" : ""}` }, text);
}

/** @param {...Child} content */
export function note(...content) {
  return element("p", { class: "note" }, content);
}

/** @param {...Child} content */
export function faint(...content) {
  return element("span", { class: "faint" }, content);
}
