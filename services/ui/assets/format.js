// Numbers and times, as people read them.

const NONE = "–";
const DAY_MILLIS = 24 * 60 * 60 * 1000;
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });
const TIME = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const DATE_AND_TIME = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "short" });

/** @param {number | null | undefined} value */
export function number(value) {
  return typeof value === "number" ? (value < 10 ? SHORT : WHOLE).format(value) : NONE;
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number | null | undefined} share from 0 to 1 */
export function percent(share) {
  return typeof share === "number" ? `${number(share * 100)}%` : NONE;
}

/** @param {number | null | undefined} millis */
export function duration(millis) {
  if (typeof millis !== "number") {
    return NONE;
  }
  if (millis < 1000) {
    return `${number(millis)} ms`;
  }
  const seconds = millis / 1000;
  if (seconds < 120) {
    return `${number(seconds)} s`;
  }
  return seconds < 7200 ? `${number(seconds / 60)} min` : `${number(seconds / 3600)} h`;
}

/**
 * The time of day, with the date unless that is within a day of now.
 * @param {number | null | undefined} millis since the Unix epoch
 */
export function time(millis) {
  if (typeof millis !== "number") {
    return NONE;
  }
  return (Math.abs(Date.now() - millis) < DAY_MILLIS ? TIME : DATE_AND_TIME).format(millis);
}
