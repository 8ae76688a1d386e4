// A function's recent requests. One of them can be open, with its waterfall and its log lines.

import { get, messageOf } from "../api.js";
import { element, update } from "../dom.js";
import { duration, time } from "../format.js";
import { current, linkWith } from "../location.js";
import { card, faint, note, numberCell, numberHeading, row, table } from "../parts.js";

/** @typedef {import("../types.js").Request} Request */
/** @typedef {import("../types.js").Logs} Logs */

const ROWS = 12;
/** @type {Record<string, { label: string, choose: (requests: Request[]) => Request[] }>} */
const LISTS = {
  newest: { label: "Newest", choose: (requests) => requests },
  slowest: { label: "Slowest", choose: (requests) => requests.toSorted((a, b) => b.millis - a.millis) },
  failed: { label: "Failed", choose: (requests) => requests.filter((request) => request.error) },
};

export class Requests {
  #key;
  #list = "";
  /** @type {Request[]} */
  #rows = [];
  /** @type {string | null} */
  #openId = null;
  /** @type {{ id: string, logs?: Logs } | undefined} */
  #log;
  root = element("div");

  /** @param {{ namespace: string, name: string }} key */
  constructor(key) {
    this.#key = key;
    this.root.addEventListener("click", ({ target }) => {
      if (target instanceof HTMLButtonElement) {
        this.#log = undefined;
        this.#render();
      }
    });
  }

  /** @param {Request[]} requests newest first */
  show(requests) {
    const asked = current().get("requests") ?? "";
    const list = Object.hasOwn(LISTS, asked) ? asked : "newest";
    const openId = current().get("request");
    const isShown = () => this.#rows.some((request) => request.id === openId);
    // Rows that moved could not be read or chosen.
    const isInUse = isShown() || Boolean(this.root.querySelector("tbody:hover, tbody :focus-visible"));
    if (list !== this.#list || !isInUse) {
      this.#rows = LISTS[list].choose(requests).slice(0, ROWS);
    }
    // A request that was running when it was listed may have ended since.
    const newest = (/** @type {Request} */ shown) => requests.find((request) => request.id === shown.id) ?? shown;
    this.#rows = this.#rows.map((shown) => (shown.status === null ? newest(shown) : shown));
    const linked = !isShown() && requests.find((request) => request.id === openId);
    this.#rows = linked ? [linked, ...this.#rows.slice(0, ROWS - 1)] : this.#rows;
    const isNewlyOpen = isShown() && openId !== this.#openId;
    this.#list = list;
    this.#openId = isShown() ? openId : null;
    this.#render(isInUse || isShown());
    if (isNewlyOpen) {
      this.root.querySelector(".opened")?.scrollIntoView({ block: "nearest" });
    }
  }

  #render(isPaused = true) {
    const open = this.#rows.find((request) => request.id === this.#openId);
    if (open && this.#log?.id !== open.id) {
      void this.#readLog(open);
    }
    const rows = this.#rows.flatMap((request) =>
      request === open ? [summary(request, true), details(request, this.#log?.logs)] : [summary(request, false)],
    );
    const headings = ["Time", "Status", "Request", "Pod", numberHeading("Took")];
    const links = Object.entries(LISTS).map(([name, { label }]) => {
      const href = linkWith({ requests: name, request: null });
      return element("a", { href, "aria-current": name === this.#list && "true" }, label);
    });
    const paused = element("span", {}, isPaused && "Paused");
    const lists = element("nav", { class: "ranges", "aria-label": "Requests shown" }, paused, links);
    const missing = !open && current().get("request") && note("The request that the link names is not among them.");
    update(this.root, card("Recent requests", lists, missing, rows.length > 0 ? table(headings, rows) : note("None.")));
  }

  /** @param {Request} request */
  async #readLog({ id }) {
    /** @type {{ id: string, logs?: Logs }} */
    const log = { id };
    this.#log = log;
    const failed = (/** @type {unknown} */ error) => ({ lines: [], warnings: [messageOf(error)] });
    log.logs = await get("logs", { ...this.#key, request: id }).catch(failed);
    if (this.#log === log) {
      this.#render();
    }
  }
}

/**
 * @param {Request} request
 * @param {boolean} isOpen
 */
function summary(request, isOpen) {
  const href = linkWith({ request: isOpen ? null : request.id });
  return row(
    request.id,
    element("a", { href, class: "opens", "aria-expanded": String(isOpen) }, time(request.start)),
    element("td", { class: Boolean(request.error) && "bad" }, String(request.status ?? "running")),
    element("td", { class: "wide" }, faint(`${request.method} `), request.route ?? faint("by its internal route")),
    faint(request.pod ?? "–"),
    numberCell(duration(request.millis)),
  );
}

/**
 * @param {Request} request
 * @param {Logs | undefined} logs
 */
function details(request, logs) {
  const trace = request.traceUrl
    ? element("a", { href: request.traceUrl, target: "_blank", rel: "noreferrer" }, request.traceId)
    : request.traceId;
  const ids = element("p", {}, faint("Request "), request.id, trace && faint(" · Trace "), trace);
  const content = [
    ids,
    waterfall(request),
    request.error && element("pre", { class: "bad" }, request.error),
    element("h3", {}, "Log ", element("button", { type: "button" }, "Reload")),
    ...logLines(logs),
  ];
  const cell = element("td", { colspan: "5", class: "opened" }, element("div", { class: "stack" }, content));
  return row(`${request.id} details`, cell);
}

/** @param {Request} request */
function waterfall({ phases, millis: total }) {
  const share = (/** @type {number} */ millis) => (100 * millis) / (total || 1);
  const steps = phases.map(({ name, offset, millis, detail }) => {
    const style = `left: min(${share(offset)}%, 100% - 2px); width: ${share(millis)}%`;
    const bar = element("span", { class: `span ${name.replace(" ", "-")}`, style });
    return element(
      "li",
      {},
      element("span", {}, name),
      element("span", { class: "track" }, bar),
      element("span", { class: "number" }, duration(millis)),
      detail && element("span", { class: "reasons" }, detail),
    );
  });
  return element("ol", { class: "waterfall", "aria-label": "Waterfall" }, steps);
}

/** @param {Logs | undefined} logs */
function logLines(logs) {
  if (!logs) {
    return [faint("Reading…")];
  }
  const lines = logs.lines.map((line) =>
    element("div", { class: line.isStderr && "stderr" }, faint(time(line.time)), element("span", {}, line.text)),
  );
  const found = lines.length > 0 ? element("pre", { class: "log" }, lines) : faint("No line is known to be its own.");
  return [found, ...logs.warnings.map((text) => faint(text))];
}
