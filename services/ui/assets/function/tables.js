// The tables of a function's view. Most are left out when they have no row.

import { element } from "../dom.js";
import { counted, duration, number, time } from "../format.js";
import { link, linkWith } from "../location.js";
import { card, faint, note, numberCell, numberHeading, row, table } from "../parts.js";

/** @typedef {import("../types.js").FunctionDetails} Data */

/** @param {...import("../dom.js").Child} content */
function wide(...content) {
  return element("td", { class: "wide" }, content);
}

/** @param {Data} data */
export function phases({ phases }) {
  const rows = phases.map(({ name, p50, p99 }) =>
    row(name, name, numberCell(duration(p50)), numberCell(duration(p99))),
  );
  return card("Where the time goes", null, table(["Phase", numberHeading("p50"), numberHeading("p99")], rows));
}

/** @param {Data} data */
export function changes({ changes }) {
  const rows = changes.map((change, index) => {
    const mark = element("b", { class: "badge" }, String(changes.length - index));
    const replaced = change.replacedPodCount > 0 ? counted(change.replacedPodCount, "pod") : "–";
    return row(
      `${change.time} ${change.kind} ${change.name}`,
      element("td", {}, mark, time(change.time)),
      element("td", {}, faint(`${change.kind} `), change.name),
      wide(change.action, change.fields && element("code", {}, ` ${change.fields}`)),
      change.managers.join(", ") || faint("–"),
      element("td", { title: change.replacedPods }, replaced),
    );
  });
  return rows.length > 0 && card("Changes", null, table(["Time", "Object", "What", "By", "Replaced"], rows));
}

/** @param {Data} data */
export function lastErrors({ errors, requests }) {
  const rows = errors.map((error) => {
    const opens = requests.some((request) => request.id === error.requestId);
    const href = linkWith({ request: error.requestId });
    const when = opens ? element("a", { href }, time(error.time)) : time(error.time);
    const status = element("td", { class: "bad" }, String(error.status));
    return row(`${error.time} ${error.requestId}`, when, status, wide(element("pre", {}, error.cause)));
  });
  return rows.length > 0 && card("Last errors", null, table(["Time", "Status", "Cause"], rows));
}

/** @param {Data} data */
export function versions({ versions, summary }) {
  const rows = versions.map((version) =>
    row(
      version.name,
      element("a", { href: link({ namespace: summary.namespace, function: version.function }) }, version.name),
      wide(version.aliases.join(", ") || faint("–"), version.error && element("pre", { class: "bad" }, version.error)),
      numberCell(number(version.pods)),
      numberCell(number(version.requests)),
    ),
  );
  const headings = ["Version", "Aliases", numberHeading("Pods"), numberHeading("Requests")];
  return rows.length > 0 && card("Versions", null, table(headings, rows));
}

/** @param {Data} data */
export function timers({ timers }) {
  const rows = timers.map((timer) =>
    row(
      timer.name,
      timer.name,
      element("code", {}, timer.cron),
      timer.isRunning ? "running" : time(timer.next),
      wide(
        timer.last ? `${time(timer.last.time)} · ${timer.last.outcome}` : faint("–"),
        timer.problem && element("div", { class: "bad" }, timer.problem),
      ),
    ),
  );
  return rows.length > 0 && card("Timers", null, table(["Timer", "Schedule", "Next", "Last"], rows));
}

/** @param {Data} data */
export function deadLetters({ deadLetters, queue }) {
  const rows = deadLetters.map((call) =>
    row(call.id, time(call.time), element("code", {}, call.id), wide(call.cause), numberCell(number(call.attempts))),
  );
  const counts = `${number(queue.dead)} dead, ${number(queue.waiting)} waiting, ${number(queue.running)} running`;
  const content = rows.length > 0 ? table(["Time", "Call", "Cause", numberHeading("Attempts")], rows) : note("None.");
  const hasCalls = queue.dead + queue.waiting + queue.running > 0;
  return hasCalls && card("Dead letters", `Asynchronous calls: ${counts}`, content);
}
