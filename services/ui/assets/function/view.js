// One function or version.

import { get } from "../api.js";
import { element, update } from "../dom.js";
import { duration, number, percent } from "../format.js";
import { current } from "../location.js";
import { figures, healthLabel, note } from "../parts.js";
import { Charts } from "./charts.js";
import { RequestForm } from "./form.js";
import { Requests } from "./requests.js";
import { changes, deadLetters, lastErrors, phases, timers, versions } from "./tables.js";
import { timeline } from "./timeline.js";

/** @typedef {import("../types.js").FunctionDetails} Data */

export class FunctionView {
  #key;
  #health = element("span");
  #top = element("div", { class: "stack" });
  #charts = new Charts();
  #phases = element("div", { class: "stack" });
  #pods = element("div", { class: "stack" });
  #form;
  #requests;
  #bottom = element("div", { class: "stack" });
  #content;
  root;

  /**
   * @param {string} namespace
   * @param {string} name
   */
  constructor(namespace, name) {
    this.#key = { namespace, name };
    this.#form = new RequestForm(this.#key);
    this.#requests = new Requests(this.#key);
    const back = element("nav", { class: "faint" }, element("a", { href: "#" }, "Overview"), ` / ${namespace}`);
    const title = element("div", { class: "title" }, element("h1", { tabindex: "-1" }, name), this.#health);
    const charts = element("div", { class: "charts" }, this.#charts.cards, this.#phases);
    const parts = [this.#top, charts, this.#pods, this.#form.root, this.#requests.root, this.#bottom];
    this.#content = element("div", { class: "stack", hidden: true }, parts);
    this.root = element("div", { class: "stack" }, element("div", {}, back, title), this.#content);
  }

  /** @param {AbortSignal} signal */
  async refresh(signal) {
    /** @type {Data} */
    const data = await get("function", { ...this.#key, minutes: current().get("minutes") }, signal);
    this.#content.hidden = false;
    update(this.#health, healthLabel(data.summary.health));
    update(this.#top, problems(data), totals(data), data.notes.map((text) => note(text)));
    this.#charts.show(data.series);
    update(this.#phases, phases(data));
    update(this.#pods, timeline(data), changes(data));
    this.#requests.show(data.requests);
    update(this.#bottom, lastErrors(data), versions(data), timers(data), deadLetters(data));
    if (data.takesRequests) {
      await this.#form.load(signal);
    }
  }

  close() {
    this.#charts.close();
  }
}

/** @param {Data} data */
function problems({ summary, lastError, waiting }) {
  const items = [...summary.problems, ...waiting].map((text) => element("p", {}, text));
  const cause = lastError?.includes("\n") && element("pre", {}, lastError);
  return items.length > 0 && element("div", { class: `problems ${summary.health}` }, items, cause);
}

/** @param {Data} data */
function totals({ summary }) {
  return figures([
    ["Requests a second", number(summary.rate)],
    ["Errors", percent(summary.errorShare), Boolean(summary.errorShare)],
    ["p50", duration(summary.p50)],
    ["p99", duration(summary.p99)],
    ["Pods", number(summary.pods)],
    ["Waiting", number(summary.waiting)],
  ]);
}
