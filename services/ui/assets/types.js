// What the page's server answers. Times are milliseconds, and dates are milliseconds since the Unix epoch.

/** @typedef {"failing" | "warning" | "healthy" | "idle"} Health */

/**
 * @typedef {object} Summary
 * @property {string} namespace
 * @property {string} name
 * @property {Health} health
 * @property {string[]} problems
 * @property {number} rate
 * @property {number | null} errorShare
 * @property {number | null} p50
 * @property {number | null} p99
 * @property {number} pods
 * @property {number} waiting
 */

/**
 * @typedef {object} Overview
 * @property {Record<"functions" | "rate" | "pods" | "waiting" | "needAttention", number>
 *   & { errorShare: number | null }} totals
 * @property {Summary[]} attention
 * @property {string[]} notes
 * @property {Summary[]} rows
 * @property {number} page
 * @property {number} pages
 * @property {number} matches
 * @property {{ name: string, busySeconds: number, idleSeconds: number }[]} namespaces
 */

/** @typedef {{ time: number, rate: number, errorRate: number, p50: number | null, p99: number | null }} Point */
/** @typedef {{ state: string, from: number, to: number }} Span */
/** @typedef {{ name: string | null, state: string, reasons: string[], spans: Span[] }} PodHistory */
/** @typedef {{ from: number, to: number, minutes: number, pods: PodHistory[], morePods: number }} Timeline */

/**
 * @typedef {object} Change
 * @property {number} time
 * @property {string} kind
 * @property {string} name
 * @property {string} action
 * @property {string} fields
 * @property {string[]} managers
 * @property {string} replacedPods
 * @property {number} replacedPodCount
 */

/**
 * @typedef {object} Request
 * @property {string} id
 * @property {number} start
 * @property {number | null} status null until it has ended
 * @property {string} method
 * @property {string | null} route
 * @property {string | null} pod
 * @property {number} millis
 * @property {string | null} error
 * @property {string | null} traceId null unless the trace was exported
 * @property {string | null} traceUrl
 * @property {{ name: string, offset: number, millis: number, detail: string | null }[]} phases
 */

/**
 * @typedef {object} Version
 * @property {string} name
 * @property {string} function its name as FUNCTION:VERSION
 * @property {string[]} aliases
 * @property {string | null} error
 * @property {number} pods
 * @property {number} requests
 */

/**
 * @typedef {object} Timer
 * @property {string} name
 * @property {string} cron
 * @property {boolean} isRunning
 * @property {number | null} next
 * @property {{ time: number, outcome: string } | null} last
 * @property {string | null} problem
 */

/**
 * @typedef {object} FunctionDetails
 * @property {Summary} summary
 * @property {string | null} lastError
 * @property {string[]} waiting
 * @property {string[]} notes
 * @property {Point[]} series
 * @property {{ name: string, p50: number | null, p99: number | null }[]} phases
 * @property {Timeline} timeline
 * @property {Change[]} changes
 * @property {Request[]} requests
 * @property {{ time: number, requestId: string, status: number, cause: string }[]} errors
 * @property {Version[]} versions
 * @property {Timer[]} timers
 * @property {{ id: string, time: number, cause: string, attempts: number }[]} deadLetters
 * @property {{ dead: number, waiting: number, running: number }} queue
 * @property {boolean} takesRequests
 */

/** @typedef {{ lines: { time: number, isStderr: boolean, text: string }[], warnings: string[] }} Logs */
/** @typedef {{ path: string, host: string, methods: string[] }} Route */

/**
 * @typedef {object} Answer
 * @property {number} status
 * @property {number} millis
 * @property {[string, string][]} headers
 * @property {string} body
 * @property {string | null} cut why the body is not whole
 * @property {string | null} requestId
 */

export {};
