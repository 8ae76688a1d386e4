// A function's traffic and latency over time, drawn by uPlot.

import { element } from "../dom.js";
import { duration, number, time } from "../format.js";
import { card } from "../parts.js";
import uPlot from "../vendor/uplot-1.6.32/uPlot.esm.js";

/** @typedef {[label: string, colour: string]} Line */

const HEIGHT = 140;
const FONT = "11px Inter, system-ui, sans-serif";

/**
 * A canvas knows nothing of CSS, so it asks for the theme's colour each time that it draws.
 * @param {string} name
 * @param {string} opacity two hex digits
 */
function colour(name, opacity = "") {
  return () => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`) + opacity;
}

/**
 * @param {HTMLElement} parent
 * @param {Line[]} lines
 * @param {(value: number | null) => string} format
 */
function plot(parent, lines, format) {
  const axis = { font: FONT, stroke: colour("faint"), ticks: { show: false } };
  const grid = { stroke: colour("line"), width: 1 };
  /** @type {uPlot.Series[]} */
  const series = lines.map(([label, name]) => ({
    label,
    stroke: colour(name),
    fill: colour(name, "18"),
    width: 1.5,
    points: { size: 4, fill: colour(name), space: 6 },
    value: (chart, value, line, point) => format(point === null ? (chart.data[line].at(-1) ?? null) : value),
  }));
  /** @type {uPlot.Options} */
  const options = {
    width: parent.clientWidth,
    height: HEIGHT,
    ms: 1,
    padding: [8, 24, 0, 0],
    cursor: { y: false, drag: { x: false }, sync: { key: "function" } },
    legend: { markers: { width: 0, fill: (_, line) => `var(--${lines[line - 1]?.[1]})` } },
    scales: { y: { range: (_chart, _least, most) => [0, most * 1.1 || 1] } },
    axes: [
      { ...axis, grid: { show: false }, size: 24, space: 80, values: (_, ticks) => ticks.map(time) },
      { ...axis, grid, size: 58, space: 28, values: (_, ticks) => ticks.map(format) },
    ],
    series: [{ label: "At", value: (chart, at) => time(at ?? chart.data[0].at(-1)) }, ...series],
  };
  return new uPlot(options, [[], [], []], parent);
}

export class Charts {
  #trafficBox = element("div", { class: "chart" });
  #latencyBox = element("div", { class: "chart" });
  #traffic = plot(this.#trafficBox, [["Requests", "busy"], ["Errors", "bad"]], number);
  #latency = plot(this.#latencyBox, [["p50", "busy"], ["p99", "change"]], duration);
  #resizing = new ResizeObserver(() => this.#redraw());
  #closed = new AbortController();
  cards = [card("Traffic", "a second", this.#trafficBox), card("Latency", null, this.#latencyBox)];

  constructor() {
    this.#resizing.observe(this.#trafficBox);
    const dark = matchMedia("(prefers-color-scheme: dark)");
    dark.addEventListener("change", () => this.#redraw(), { signal: this.#closed.signal });
  }

  /** @param {import("../types.js").Point[]} points */
  show(points) {
    const times = points.map((point) => point.time);
    this.#traffic.setData([times, points.map((point) => point.rate), points.map((point) => point.errorRate)]);
    this.#latency.setData([times, points.map((point) => point.p50), points.map((point) => point.p99)]);
  }

  close() {
    this.#closed.abort();
    this.#resizing.disconnect();
    this.#traffic.destroy();
    this.#latency.destroy();
  }

  #redraw() {
    this.#traffic.setSize({ width: this.#trafficBox.clientWidth, height: HEIGHT });
    this.#latency.setSize({ width: this.#latencyBox.clientWidth, height: HEIGHT });
  }
}
