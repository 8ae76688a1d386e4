// Makes `import` search the first folder of NODE_PATH, as `require` does. A function that is debugged runs from the
// author's folder, and its build has put the dependencies elsewhere.
import { register } from "node:module";
import path from "node:path";
import { pathToFileURL } from "node:url";
import { isMainThread } from "node:worker_threads";

// Hooks run on a thread of their own, which loads this file again.
if (isMainThread) register(import.meta.url);

const [modules] = (process.env.NODE_PATH ?? "").split(path.delimiter);

/** @type {import("node:module").ResolveHook} */
export async function resolve(specifier, context, next) {
  try {
    return await next(specifier, context);
  } catch (error) {
    if (Object(error).code !== "ERR_MODULE_NOT_FOUND" || specifier.startsWith(".")) throw error;
    return next(specifier, { ...context, parentURL: pathToFileURL(modules).href });
  }
}
