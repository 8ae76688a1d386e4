// Finds a function's handler.
"use strict";

const { spawnSync } = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");
const { pathToFileURL } = require("node:url");
const vm = require("node:vm");

const { LoadError, originals, withoutHostFrames } = require("./errors.cjs");
const { isCopy, linkModules } = require("./modules.cjs");

const EXTENSIONS = process.env.LOAD_ESM === "false" ? [".js", ".cjs", ".mjs"] : [".js", ".mjs", ".cjs"];
const USUAL_SCRIPTS = ["index.js", "index.mjs", "index.cjs", "main.js"];
// The releases that can require() an ES module also tell the two kinds apart by their syntax.
const NODE_DETECTS_ESM = Boolean(Reflect.get(process.features, "require_module"));

/**
 * @typedef {object} LoadRequest
 * @property {string} target A package's folder, or its only file.
 * @property {string} entryPoint `file.export`, `file` or nothing.
 * @property {boolean} isVersion1
 */

/**
 * @param {LoadRequest} request
 * @returns {Promise<Function>}
 */
async function loadHandler(request) {
  const { target } = request;
  const [fileName, exportName] = request.entryPoint.split(".");
  if (!fs.existsSync(target)) throw new LoadError(`${target} does not exist`);
  const isFolder = fs.statSync(target).isDirectory();
  let script = isFolder ? findScript(target, fileName) : target;
  if (isCopy(target)) {
    linkModules(originalOf(script), request.isVersion1);
    if (isFolder) settleModuleType(target, script);
    else script = withExtension(target);
  }
  const exported = await importScript(script);
  const handler = exportName ? (exported[exportName] ?? exported.default?.[exportName]) : exported.default;
  if (typeof handler === "function") return handler;
  const wanted = exportName ? `a function named '${exportName}'` : "a function as its default or as module.exports";
  throw new LoadError(`${script} does not export ${wanted}`);
}

/** @param {string} file */
function originalOf(file) {
  const [copy, original] = originals().find(([copy]) => file.startsWith(copy)) ?? [];
  return copy && original + file.slice(copy.length);
}

/**
 * @param {string} folder
 * @param {string} name
 */
function findScript(folder, name) {
  const candidates = name ? [...EXTENSIONS.map((extension) => name + extension), name] : defaultScripts(folder);
  const found = candidates.map((file) => path.join(folder, file)).find(isFile);
  if (found) return found;
  throw new LoadError(`the package has no ${name || "top-level script ending in "}${EXTENSIONS.join(" or ")}`);
}

/** @param {string} folder */
function defaultScripts(folder) {
  const scripts = fs.readdirSync(folder).filter((file) => EXTENSIONS.includes(path.extname(file)));
  const main = path.normalize(String(readManifest(folder)?.main));
  return [main, ...USUAL_SCRIPTS, ...scripts.sort()].filter((file) => scripts.includes(file));
}

/** @param {string} file */
function isFile(file) {
  return fs.statSync(file, { throwIfNoEntry: false })?.isFile() ?? false;
}

/**
 * @param {string} folder
 * @returns {{ main?: string, type?: string } | undefined}
 */
function readManifest(folder) {
  const file = path.join(folder, "package.json");
  if (!isFile(file)) return undefined;
  try {
    return JSON.parse(fs.readFileSync(file, "utf8"));
  } catch (error) {
    throw new LoadError(`${file}: ${error}`);
  }
}

/** @param {string} file */
function isEsm(file) {
  const source = fs.readFileSync(file, "utf8");
  try {
    vm.compileFunction(source.replace(/^#!.*/, ""));
    return false;
  } catch {
    return /\bexport\b/.test(source);
  }
}

/**
 * A one-file package has lost its file name. A copy ending in .mjs or .cjs is read correctly under any package.json.
 * @param {string} file
 */
function withExtension(file) {
  const copy = file + (isEsm(file) ? ".mjs" : ".cjs");
  const draft = `${copy}.${process.pid}`;
  fs.copyFileSync(file, draft);
  fs.renameSync(draft, copy);
  return copy;
}

/**
 * Gives a package a package.json if it would otherwise be read as the wrong kind of module.
 * @param {string} folder
 * @param {string} script
 */
function settleModuleType(folder, script) {
  if (isFile(path.join(folder, "package.json"))) return;
  const needsType = !NODE_DETECTS_ESM && script.endsWith(".js") && isEsm(script);
  if (needsType || hasManifestAbove(fs.realpathSync(folder))) {
    fs.writeFileSync(path.join(folder, "package.json"), JSON.stringify(needsType ? { type: "module" } : {}));
  }
}

/**
 * @param {string} folder
 * @returns {boolean}
 */
function hasManifestAbove(folder) {
  const parent = path.dirname(folder);
  return parent !== folder && (isFile(path.join(parent, "package.json")) || hasManifestAbove(parent));
}

/** @param {string} script */
async function importScript(script) {
  try {
    return await import(pathToFileURL(script).href);
  } catch (error) {
    // A syntax error in an ES module comes without its file and line, which only --check prints.
    if (error instanceof SyntaxError && error.stack?.startsWith("SyntaxError")) {
      const { status, stderr } = spawnSync(process.execPath, ["--check", script], { encoding: "utf8" });
      if (status) throw new LoadError(withoutHostFrames(stderr.replace(/\nNode\.js v.*/, "")));
    }
    throw error;
  }
}

module.exports = { loadHandler };
