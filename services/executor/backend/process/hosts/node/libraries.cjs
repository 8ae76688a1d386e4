// Finds the libraries that Fission's image has, and installs missing ones into Tapline's cache.
//
// As a program, it does that for the libraries that its arguments name. It reports progress on stderr, and prints each
// library's folder or, with the exit status 1, what to install by hand.
"use strict";

const { spawnSync } = require("node:child_process");
const fs = require("node:fs");
const { createRequire } = require("node:module");
const path = require("node:path");

/** @type {Record<string, number>} */
const MAJOR_VERSIONS = { express: 5, ws: 8 };
const CACHE = process.env.TAPLINE_HOST_LIBRARIES;
const PROJECT = process.env.TAPLINE_HOST_PROJECT;
// An installation that has not changed for this long was interrupted.
const ABANDONED_MILLIS = 24 * 60 * 60 * 1000;

/** A library is missing and cannot be installed. The message is one line that says what to do. */
class NotInstalled extends Error {
  /**
   * @param {string} name
   * @param {string} reason
   */
  constructor(name, reason) {
    const all = Object.entries(MAJOR_VERSIONS).map((library) => library.join("@"));
    const advice = `install it in the project with: npm install ${all.join(" ")}`;
    super(`${name} is missing and cannot be fetched (${reason}); ${advice}`);
  }
}

/**
 * The library's folder: the project's, Node.js's own or the cache's, in that order.
 * @param {string} name
 */
function provide(name) {
  // The host's own folder is temporary, so what lies above it is not to be trusted.
  const searched = createRequire(path.join(PROJECT ?? "/", "index.js")).resolve.paths(name) ?? [];
  const found = searched.map((folder) => path.join(folder, name)).find((folder) => hasMajorVersion(folder, name));
  return found ?? path.join(install(name), "node_modules", name);
}

/**
 * Another major version would not behave as the image does.
 * @param {string} folder
 * @param {string} name
 */
function hasMajorVersion(folder, name) {
  try {
    return parseInt(require(path.join(folder, "package.json")).version) === MAJOR_VERSIONS[name];
  } catch {
    return false;
  }
}

/**
 * Returns the library's npm prefix in the cache. That folder is either complete or absent.
 * @param {string} name
 */
function install(name) {
  if (!CACHE) throw new NotInstalled(name, "there is no cache folder");
  const folder = path.join(CACHE, `node-${parseInt(process.versions.node)}`, `${name}-${MAJOR_VERSIONS[name]}`);
  if (fs.existsSync(folder)) return folder;
  console.error(`Installing ${name} into ${folder}`);
  let draft;
  try {
    fs.mkdirSync(path.dirname(folder), { recursive: true });
    removeAbandonedDrafts(path.dirname(folder));
    draft = fs.mkdtempSync(`${folder}.partial-`);
    runNpm(`${name}@${MAJOR_VERSIONS[name]}`, draft);
    fs.renameSync(draft, folder);
  } catch (error) {
    if (draft) fs.rmSync(draft, { recursive: true, force: true });
    // Node.js has no file locks, so another process may have installed the same library meanwhile.
    if (!fs.existsSync(folder)) throw new NotInstalled(name, Object(error).message);
  }
  console.error(`Installed ${name}`);
  return folder;
}

/** @param {string} parent */
function removeAbandonedDrafts(parent) {
  for (const name of fs.readdirSync(parent).filter((name) => name.includes(".partial-"))) {
    const draft = path.join(parent, name);
    const changed = fs.statSync(draft, { throwIfNoEntry: false })?.mtimeMs ?? Date.now();
    if (Date.now() - changed > ABANDONED_MILLIS) fs.rmSync(draft, { recursive: true, force: true });
  }
}

/**
 * @param {string} requirement
 * @param {string} prefix
 */
function runNpm(requirement, prefix) {
  // By default npm tries for more than a minute before it reports that there is no network.
  const flags = ["--fetch-retries=0", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"];
  const npm = spawnSync("npm", ["install", "--global=false", "--prefix", prefix, ...flags, requirement], {
    cwd: prefix,
    encoding: "utf8",
  });
  if (npm.error) throw new Error("npm is not installed");
  if (npm.status !== 0) throw new Error(/^npm (?:error|ERR!) code .*/m.exec(npm.stderr)?.[0] ?? "npm failed");
}

if (require.main === module) {
  try {
    console.log(process.argv.slice(2).map(provide).join("\n"));
  } catch (error) {
    console.log(Object(error).message);
    process.exitCode = 1;
  }
}

module.exports = { PROJECT, provide };
