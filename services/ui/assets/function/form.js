// Sends a request to the function through the router of `tapline run`, and shows the answer.

import { get, messageOf, post } from "../api.js";
import { element, update } from "../dom.js";
import { duration } from "../format.js";
import { linkWith } from "../location.js";
import { card, faint } from "../parts.js";

/** @typedef {import("../types.js").Route} Route */
/** @typedef {import("../types.js").Answer} Answer */

const METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];

export class RequestForm {
  #key;
  #method = element("select", { "aria-label": "Method" }, METHODS.map((method) => element("option", {}, method)));
  #paths = element("datalist", { id: "paths" });
  #path = element("input", { "aria-label": "Path", list: "paths", required: true, pattern: "/.*" });
  #headers = element("textarea", { rows: "3", placeholder: "Content-Type: application/json", spellcheck: "false" });
  #body = element("textarea", { rows: "3", spellcheck: "false" });
  #more = element(
    "details",
    {},
    element("summary", {}, "Headers and body"),
    element("div", {}, element("label", {}, "Headers", this.#headers), element("label", {}, "Body", this.#body)),
  );
  #answer = element("div", { class: "stack answer", role: "status" });
  #sent = 0;
  root = element("div", { hidden: true });

  /** @param {{ namespace: string, name: string }} key */
  constructor(key) {
    this.#key = key;
    const line = element("div", { class: "line" }, this.#method, this.#path, element("button", {}, "Send"));
    const form = element("form", { class: "stack" }, line, this.#more, this.#answer, this.#paths);
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      void this.#send();
    });
    this.root.append(card("Send a request", null, form));
  }

  /**
   * Fills in the function's first route and shows the form, unless it is shown already.
   * @param {AbortSignal} signal
   */
  async load(signal) {
    if (!this.root.hidden) {
      return;
    }
    /** @type {Route[]} */
    const routes = await get("routes", this.#key, signal);
    update(this.#paths, routes.map(({ path }) => element("option", { value: path })));
    const [{ path, host, methods }] = routes;
    this.#path.value = path;
    this.#method.value = METHODS.find((method) => methods.includes(method)) ?? "GET";
    this.#headers.value = host && `Host: ${host}`;
    this.#more.open = Boolean(host);
    this.root.hidden = false;
  }

  async #send() {
    const serial = ++this.#sent;
    update(this.#answer, faint("Waiting for the answer…"));
    const request = {
      method: this.#method.value,
      path: this.#path.value,
      headers: this.#headers.value,
      body: this.#body.value,
    };
    const failure = (/** @type {unknown} */ error) => [element("p", { class: "bad" }, messageOf(error))];
    const content = await post("send", request).then(answer, failure);
    if (serial === this.#sent) {
      update(this.#answer, content);
    }
  }
}

/** @param {Answer} answer */
function answer({ status, millis, headers, body, cut, requestId }) {
  const outcome = element(
    "p",
    {},
    element("b", { class: status >= 400 && "bad" }, String(status)),
    faint(` in ${duration(millis)} `),
    requestId && element("a", { href: linkWith({ request: requestId }) }, "Waterfall and log"),
  );
  const head = faint(headers.map(([name, value]) => `${name}: ${value}\n`).join(""));
  return [outcome, element("pre", { tabindex: "0" }, head, `\n${body}`), cut && faint(cut)];
}
