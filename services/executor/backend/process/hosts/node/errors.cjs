// Explains a function's failures to its author.
"use strict";

const fs = require("node:fs");
const path = require("node:path");
const { inspect } = require("node:util");

// The folders of a pod, and the variables that say where they are locally.
const POD_FOLDERS = {
  "/userfunc": "USERFUNCVOL",
  "/secrets": "FISSION_SECRETS_DIR",
  "/configs": "FISSION_CONFIGS_DIR",
};

const ORIGINALS_FILE = process.env.TAPLINE_HOST_ORIGINALS ?? "";

/**
 * The paths in the worker's copy of the package, each with the author's path that it was copied from.
 * @returns {[string, string][]}
 */
function originals() {
  try {
    return JSON.parse(fs.readFileSync(ORIGINALS_FILE, "utf8"));
  } catch {
    return [];
  }
}

/** A failure that is reported without a stack trace. */
class LoadError extends Error {}

/** @param {string} trace */
function withoutHostFrames(trace) {
  const isForeign = (/** @type {string} */ line) =>
    /^\s*(at|-) /.test(line) &&
    (line.includes(__dirname + path.sep) || /[ (]node:|\/node_modules\/(router|body-parser|raw-body)\//.test(line));
  return trace
    .split("\n")
    .filter((line) => !isForeign(line))
    .join("\n")
    .trimEnd();
}

/**
 * The trace with the author's paths and without the host's frames, and advice if there is any.
 * @param {unknown} error
 */
function describe(error) {
  if (!(error instanceof Error)) return `The function threw ${inspect(error)}`;
  const parts = error instanceof LoadError ? [error.message] : [traceOf(error), adviceOn(error)];
  let text = parts.filter(Boolean).join("\n");
  for (const [copy, original] of originals()) text = text.replaceAll(copy, () => original);
  return text;
}

/** @param {Error} error */
function traceOf(error) {
  const trace = withoutHostFrames(error.stack ?? String(error));
  return error.cause instanceof Error ? `${trace}\nCaused by ${withoutHostFrames(error.cause.stack ?? "")}` : trace;
}

/** @param {Error} error */
function adviceOn(error) {
  const missing = /^Cannot find (?:module|package) '((?:@[^/']+\/)?[^./'#][^/']*)/.exec(error.message);
  // Suggest no install command: the name may be an alias or a file without its "./", and anyone may publish under it.
  if (missing) return `If '${missing[1]}' is a dependency, list it in package.json and install it in the project`;
  for (const [folder, variable] of Object.entries(POD_FOLDERS)) {
    const local = process.env[variable] ?? folder;
    if (local !== folder && new RegExp(`[ '"]${folder}\\b`).test(error.message)) {
      const portable = `process.env.${variable} ?? "${folder}"`;
      return `${folder} exists only in a pod, and is ${local} here. This names it in both places: ${portable}`;
    }
  }
  return "";
}

module.exports = { LoadError, describe, originals, withoutHostFrames };
