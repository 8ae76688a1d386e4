// Shows the view that the URL names, and keeps it up to date.

import { Refused, messageOf, takeToken } from "./api.js";
import { time } from "./format.js";
import { FunctionView } from "./function/view.js";
import { current } from "./location.js";
import { Overview } from "./overview.js";

const REFRESH_MILLIS = 1000;
/** The server gives the executor less than this, so it passes only if the server itself is stuck. */
const TIMEOUT_MILLIS = 20_000;

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const connection = /** @type {HTMLElement} */ (document.querySelector("#connection"));
const problem = /** @type {HTMLElement} */ (document.querySelector("#problem"));

/** @type {{ name: string, view: Overview | FunctionView, updated?: number } | undefined} */
let shown;
let polling = new AbortController();

function navigate() {
  takeToken();
  const namespace = current().get("namespace") ?? "default";
  const name = current().get("function");
  const viewName = name ? `${namespace}/${name}` : "Functions";
  if (shown?.name !== viewName) {
    const isFirst = !shown;
    shown?.view.close();
    shown = { name: viewName, view: name ? new FunctionView(namespace, name) : new Overview() };
    document.title = `${viewName} · Tapline`;
    main.replaceChildren(shown.view.root);
    if (!isFirst) {
      scrollTo(0, 0);
      main.querySelector("h1")?.focus();
    }
  }
  polling.abort();
  polling = new AbortController();
  void poll(shown, polling.signal);
}

/**
 * @param {NonNullable<typeof shown>} target
 * @param {AbortSignal} stop
 */
async function poll(target, stop) {
  while (!stop.aborted && !document.hidden) {
    try {
      await target.view.refresh(AbortSignal.any([stop, AbortSignal.timeout(TIMEOUT_MILLIS)]));
      target.updated = Date.now();
      report("Live", "");
    } catch (error) {
      if (stop.aborted) {
        return;
      }
      const age = target.updated ? ` This is how things stood at ${time(target.updated)}.` : "";
      const isAnswer = error instanceof Refused && error.status < 500;
      const message = messageOf(error).replace(/^./, (first) => first.toUpperCase());
      report(isAnswer ? "Not available" : "Reconnecting", `${message}.${age}`);
      if (!(error instanceof Refused)) {
        console.warn(error);
      }
    }
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MILLIS));
  }
}

/**
 * @param {string} state
 * @param {string} text what is wrong, if anything
 */
function report(state, text) {
  // A screen reader reads these two each time that they are set.
  if (connection.textContent !== state || problem.textContent !== text) {
    connection.textContent = state;
    connection.className = text ? "warning" : "healthy";
    problem.textContent = text;
    problem.hidden = !text;
    main.classList.toggle("stale", Boolean(text));
  }
}

addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", navigate);
navigate();
