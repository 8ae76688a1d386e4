// All functions, by health. The server searches, sorts and pages them, so their number does not matter here.

import { get } from "./api.js";
import { element, update } from "./dom.js";
import { counted, duration, number, percent } from "./format.js";
import { current, link, linkWith } from "./location.js";
import { card, faint, figures, healthLabel, note, numberCell, numberHeading, row, table } from "./parts.js";

/** @typedef {import("./types.js").Overview} Data */
/** @typedef {import("./types.js").Summary} Summary */

export class Overview {
  #top = element("div", { class: "stack" });
  #list = element("div");
  #bottom = element("div", { class: "stack" });
  #search = element("input", { type: "search", placeholder: "Search  /", "aria-label": "Search functions" });
  #closed = new AbortController();
  root = element(
    "div",
    { class: "stack" },
    element("h1", { tabindex: "-1" }, "Overview"),
    this.#top,
    card("Functions", this.#search, this.#list),
    this.#bottom,
  );

  constructor() {
    this.#search.addEventListener("input", () => {
      location.replace(linkWith({ search: this.#search.value, page: null }));
    });
    addEventListener("keydown", (event) => this.#focusSearch(event), { signal: this.#closed.signal });
  }

  /** @param {AbortSignal} signal */
  async refresh(signal) {
    const { search = "", sort, page } = Object.fromEntries(current());
    if (document.activeElement !== this.#search) {
      this.#search.value = search;
    }
    /** @type {Data} */
    const data = await get("overview", { search, sort, page }, signal);
    update(this.#top, totals(data), attention(data), data.notes.map((text) => note(text)));
    update(this.#list, functions(data), pager(data));
    update(this.#bottom, namespaces(data));
  }

  close() {
    this.#closed.abort();
  }

  /** @param {KeyboardEvent} event */
  #focusSearch(event) {
    if (event.key === "/" && event.target !== this.#search && !event.ctrlKey && !event.metaKey) {
      event.preventDefault();
      this.#search.focus();
      this.#search.select();
    }
  }
}

/** @param {Data} data */
function totals({ totals }) {
  return figures([
    ["Functions", number(totals.functions)],
    ["Requests a second", number(totals.rate)],
    ["Errors", percent(totals.errorShare), Boolean(totals.errorShare)],
    ["Pods", number(totals.pods)],
    ["Waiting", number(totals.waiting)],
  ]);
}

/** @param {Summary} summary */
function functionLink({ namespace, name }) {
  const href = link({ namespace, function: name });
  return element("a", { href, class: "name" }, faint(`${namespace}/`), name);
}

/** @param {Data} data */
function attention({ attention, totals }) {
  const item = (/** @type {Summary} */ summary) =>
    element(
      "li",
      { "data-key": `${summary.namespace}/${summary.name}` },
      healthLabel(summary.health),
      functionLink(summary),
      element("span", { class: "clipped" }, summary.problems.join(" · ")),
    );
  const more = totals.needAttention - attention.length;
  const list = element("ul", { class: "attention" }, attention.map(item));
  return attention.length > 0 && card("Needs attention", more > 0 && `and ${number(more)} more, below`, list);
}

/**
 * @param {string} text
 * @param {string} sort
 */
function sortHeading(text, sort) {
  const isText = sort === "health" || sort === "name";
  const isChosen = (current().get("sort") ?? "health") === sort;
  const attributes = { class: !isText && "number", "aria-sort": isChosen && (isText ? "ascending" : "descending") };
  return element("th", attributes, element("a", { href: linkWith({ sort, page: null }) }, text));
}

/** @param {Data} data */
function functions({ rows, totals }) {
  if (rows.length === 0) {
    return note(totals.functions > 0 ? "No function has such a name." : "There is no function yet.");
  }
  const headings = [
    sortHeading("Health", "health"),
    sortHeading("Function", "name"),
    sortHeading("Requests/s", "rate"),
    sortHeading("Errors", "errors"),
    sortHeading("p50", "p50"),
    sortHeading("p99", "p99"),
    sortHeading("Pods", "pods"),
    sortHeading("Waiting", "waiting"),
  ];
  const functionRow = (/** @type {Summary} */ summary) =>
    row(
      `${summary.namespace}/${summary.name}`,
      healthLabel(summary.health),
      element("td", { class: "wide" }, functionLink(summary)),
      numberCell(number(summary.rate)),
      numberCell(percent(summary.errorShare), Boolean(summary.errorShare)),
      numberCell(duration(summary.p50)),
      numberCell(duration(summary.p99)),
      numberCell(number(summary.pods)),
      numberCell(number(summary.waiting)),
    );
  return table(headings, rows.map(functionRow));
}

/** @param {Data} data */
function pager({ page, pages, matches }) {
  // A link that leads nowhere stays a link, so that it keeps the focus on the last page.
  const step = (/** @type {string} */ text, /** @type {number} */ to) => {
    const exists = to >= 1 && to <= pages;
    const href = linkWith({ page: exists ? to : page });
    return element("a", { class: "button", href, "aria-disabled": !exists && "true" }, text);
  };
  const place = faint(`Page ${number(page)} of ${number(pages)}, ${counted(matches, "function")}`);
  const content = [place, step("Previous", page - 1), step("Next", page + 1)];
  return pages > 1 && element("nav", { class: "pager", "aria-label": "Pages" }, content);
}

/** @param {Data} data */
function namespaces({ namespaces }) {
  const rows = namespaces.map(({ name, busySeconds, idleSeconds }) =>
    row(
      name,
      element("td", { class: "wide" }, element("a", { href: link({ search: `${name}/` }) }, name)),
      numberCell(number(busySeconds)),
      numberCell(number(idleSeconds)),
      numberCell(percent(busySeconds / (busySeconds + idleSeconds) || 0)),
    ),
  );
  const headings = ["Namespace", ...["Busy", "Idle", "Used"].map(numberHeading)];
  return rows.length > 0 && card("Cost", "Pod-seconds since this executor began to lead", table(headings, rows));
}
