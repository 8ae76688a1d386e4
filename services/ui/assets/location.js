// What is shown is named by the URL's fragment, so every view can be linked to and the Back button works.

/** @typedef {Record<string, string | number | null | undefined>} Parameters */

export function current() {
  return new URLSearchParams(location.hash.slice(1));
}

/**
 * A query string, without the parameters that are empty.
 * @param {Parameters} parameters
 */
export function query(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value);
  return new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
}

/** @param {Parameters} parameters */
export function link(parameters) {
  return `#${query(parameters)}`;
}

/**
 * A link to the present view with some parameters changed.
 * @param {Parameters} changes
 */
export function linkWith(changes) {
  return link({ ...Object.fromEntries(current()), ...changes });
}
