// A function's pods over time, one to a row, with the changes marked across them.

import { element } from "../dom.js";
import { counted, duration, time } from "../format.js";
import { current, linkWith } from "../location.js";
import { card, faint, note } from "../parts.js";

/** @typedef {import("../types.js").Timeline} Timeline */
/** @typedef {import("../types.js").PodHistory} PodHistory */

const RANGES = { 1: "1 min", 10: "10 min", 60: "1 h", 1440: "24 h" };
const LEGEND = ["starting", "busy", "idle", "serving", "failed"];
const TICKS = [0, 0.25, 0.5, 0.75, 1];

/**
 * How far along the track an instant is, in percent.
 * @param {Timeline} timeline
 * @param {number} at
 */
function position({ from, to }, at) {
  return Math.min(Math.max((100 * (at - from)) / (to - from), 0), 100);
}

/** @param {import("../types.js").FunctionDetails} data */
export function timeline({ timeline, changes }) {
  const marked = changes.filter((change) => change.time >= timeline.from);
  const marks = marked.map((change) => {
    const attributes = { class: "mark", style: `left: ${position(timeline, change.time)}%` };
    const title = `${time(change.time)}: ${change.kind} ${change.name} ${change.action}`;
    return element("span", attributes, element("b", { title }, String(changes.length - changes.indexOf(change))));
  });
  const tickAt = (/** @type {number} */ share) => time(timeline.from + share * (timeline.to - timeline.from));
  const ticks = TICKS.map((share) => element("span", {}, tickAt(share)));
  const chart = element(
    "div",
    { class: "timeline" },
    element("ol", {}, timeline.pods.map((pod) => podRow(timeline, pod))),
    element("div", { class: "marks", "aria-hidden": "true" }, marks),
    element("div", { class: "ticks", "aria-hidden": "true" }, ticks),
  );
  const content = timeline.pods.length > 0 ? [chart, legend(timeline)] : [note("It had no pod in this time.")];
  return card("Pods", ranges(timeline), content);
}

/** @param {Timeline} timeline */
function ranges({ minutes: served }) {
  const chosen = current().get("minutes") ?? String(served);
  const links = Object.entries(RANGES).map(([minutes, label]) =>
    element("a", { href: linkWith({ minutes }), "aria-current": minutes === chosen && "true" }, label),
  );
  return element("nav", { class: "ranges", "aria-label": "Time shown" }, links);
}

/**
 * @param {Timeline} timeline
 * @param {PodHistory} pod
 */
function podRow(timeline, pod) {
  const bars = pod.spans.map(({ state, from, to }) => {
    const left = position(timeline, from);
    const style = `left: min(${left}%, 100% - 2px); width: ${position(timeline, to) - left}%`;
    const title = `${state} from ${time(from)}, ${duration(to - from)}`;
    return element("span", { class: `span ${state}`, style, title });
  });
  const name = pod.name ?? (pod.state === "failed" ? "Failed start" : "New pod");
  const label = element("div", { class: "clipped", title: name }, name);
  const state = element("div", { class: pod.state === "failed" ? "bad" : "faint" }, pod.state);
  const reasons = element("div", { class: "reasons" }, pod.reasons.map((text) => element("span", {}, text)));
  const attributes = { "data-key": pod.name, class: pod.state === "gone" && "gone" };
  return element("li", attributes, label, element("div", { class: "track" }, bars), state, reasons);
}

/** @param {Timeline} timeline */
function legend({ pods, morePods }) {
  const used = new Set(pods.flatMap((pod) => pod.spans.map((span) => span.state)));
  const entries = LEGEND.filter((state) => used.has(state)).map((state) => {
    const text = state === "serving" ? "busy or idle, not recorded" : state;
    return element("span", {}, element("span", { class: `span ${state}` }), text);
  });
  return element("div", { class: "legend" }, entries, morePods > 0 && faint(`${counted(morePods, "pod")} not shown`));
}
