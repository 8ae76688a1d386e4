// Lets the worker's copy of a package find the modules that the author's files would.
"use strict";

const fs = require("node:fs");
const path = require("node:path");

const { PROJECT, provide } = require("./libraries.cjs");

const VOLUME = path.resolve(process.env.USERFUNCVOL || "/userfunc");

/**
 * Only the volume is the worker's own. Any other path may be the author's, where nothing must be written.
 * @param {string} target
 */
function isCopy(target) {
  return target.startsWith(VOLUME + path.sep);
}

/**
 * Fills the `node_modules` above the package with links. `require` and `import` look there after the package's own.
 * @param {string | undefined} original The author's copy of the script, if there is one.
 * @param {boolean} isVersion1 The image lets such a function import the server's own libraries.
 */
function linkModules(original, isVersion1) {
  const folders = [...modulesAbove(original && path.dirname(original)), ...modulesAbove(PROJECT)];
  if (isVersion1) folders.push(...["express", "ws"].map((name) => path.dirname(provide(name))));
  const sources = [...new Set(folders)];
  const link = path.join(VOLUME, "node_modules");
  if (fs.existsSync(link)) return;
  // One link is much quicker than one for each package.
  if (sources.length === 1) fs.symlinkSync(sources[0], link);
  else for (const source of sources) linkEach(source, link);
}

/**
 * @param {string | undefined} folder
 * @returns {string[]}
 */
function modulesAbove(folder) {
  if (!folder) return [];
  const parent = path.dirname(folder);
  const own = [path.join(folder, "node_modules")].filter((modules) => fs.existsSync(modules));
  return parent === folder ? own : [...own, ...modulesAbove(parent)];
}

/**
 * Links the packages of `source` that `destination` does not have yet.
 * @param {string} source
 * @param {string} destination
 */
function linkEach(source, destination) {
  fs.mkdirSync(destination, { recursive: true });
  const linked = new Set(fs.readdirSync(destination));
  for (const name of fs.readdirSync(source)) {
    if (name.startsWith("@")) linkEach(path.join(source, name), path.join(destination, name));
    else if (!linked.has(name)) fs.symlinkSync(path.join(source, name), path.join(destination, name));
  }
}

module.exports = { VOLUME, isCopy, linkModules };
