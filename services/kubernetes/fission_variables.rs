//! The environment variables of Fission's router and executor that Tapline does not follow. The router warns of them
//! when it starts, and `tapline check --cluster` looks for them in a Fission installation.

/// A variable's name, the defaults that Fission's charts have given it, and what to tell a user who set another value.
type Variable = (&'static str, &'static [&'static str], &'static str);

const CONNECTIONS: &str = "connections are kept, and a pod that refuses one is replaced";
const LEASES: &str = "routers hold leases, and look up no address";
const RATE_LIMITS: &str = "only the API server limits Tapline's calls";
const REAPING: &str = "a pod goes when its idletimeout has passed";
const STARTS: &str = "a function's concurrency limits the pods that start";
const SIDECAR: &str = "set pods.fetcher.resources";

pub(crate) const IGNORED_BY_ROUTER: &[Variable] = &[
    ("ROUTER_ROUND_TRIP_TIMEOUT", &["50ms"], CONNECTIONS),
    ("ROUTER_ROUNDTRIP_TIMEOUT_EXPONENT", &["2"], CONNECTIONS),
    ("ROUTER_ROUND_TRIP_MAX_RETRIES", &["10"], CONNECTIONS),
    ("ROUTER_ROUND_TRIP_KEEP_ALIVE_TIME", &["30s"], CONNECTIONS),
    ("ROUTER_ROUND_TRIP_DISABLE_KEEP_ALIVE", &["true", "false"], CONNECTIONS),
    ("ROUTER_ROUND_TRIP_MAX_IDLE_CONNS_PER_HOST", &["32", "256"], CONNECTIONS),
    ("ROUTER_SVC_ADDRESS_MAX_RETRIES", &["5"], LEASES),
    ("ROUTER_SVC_ADDRESS_UPDATE_TIMEOUT", &["30s"], LEASES),
    ("ROUTER_UNTAP_SERVICE_TIMEOUT", &["3600s"], LEASES),
    ("ROUTER_ENDPOINTSLICE_CACHE_MODE", &["on"], LEASES),
    ("ROUTER_ENDPOINTSLICE_ENDPOINT_LB", &["false"], LEASES),
    ("ASYNC_INVOCATION_ENABLED", &["false"], "the executor's --store turns them on, and takes over no stored call"),
    ("KUBE_CLIENT_QPS", &["200"], RATE_LIMITS),
    ("KUBE_CLIENT_BURST", &["500"], RATE_LIMITS),
    ("PPROF_ENABLED", &["false"], "Tapline serves no profiles"),
];

/// Only the cluster check reports these.
pub(crate) const IGNORED_ELSEWHERE: &[Variable] = &[
    ("EXECUTOR_SPECIALIZATION_CONCURRENCY", &["0"], STARTS),
    ("EXECUTOR_MAX_PENDING_SPECIALIZATIONS_PER_FUNCTION", &["0"], STARTS),
    ("STATESVC_URL", &[], "pods are not told of the state service"),
    ("OBJECT_REAPER_INTERVAL", &["5"], REAPING),
    ("POOLMGR_OBJECT_REAPER_INTERVAL", &[], REAPING),
    ("NEWDEPLOY_OBJECT_REAPER_INTERVAL", &[], REAPING),
    ("CONTAINER_OBJECT_REAPER_INTERVAL", &[], REAPING),
    ("POD_READY_TIMEOUT", &["300s"], "SpecializationTimeout limits a cold start"),
    ("DISABLE_OWNER_REFERENCES", &["false"], "Tapline deletes its own objects"),
    ("SERVICEACCOUNT_CHECK_INTERVAL", &["0"], "Tapline makes no fission-fetcher or fission-builder account"),
    ("HTTP_PROXY", &[], "the router dials pods directly"),
];

/// Tapline has these settings too, but they must be set again in its own chart.
pub(crate) const NOT_CARRIED_OVER: &[Variable] = &[
    ("GRACEFUL_SHUTDOWN_TIMEOUT", &["75s"], "the router has --drain-timeout"),
    ("DEBUG_ENV", &["false"], "set router.debugErrors, and log to debug"),
    ("USE_ENCODED_PATH", &["false"], "set router.useEncodedPath, which v1.22 ignores"),
    ("DISPLAY_ACCESS_LOG", &["false"], "see docs/telemetry.md"),
    ("ROUTER_STRUCTURED_ERRORS", &["true"], "set router.structuredErrors"),
    ("ROUTER_STREAM_IDLE_TIMEOUT", &["60s"], "set it in router.extraEnv"),
    ("GATEWAY_API_ENABLED", &["false"], "set gatewayAPI.enabled"),
    ("GATEWAY_DEFAULT_PARENTREF", &[], "set gatewayAPI.defaultParentRef"),
    ("RUNTIME_IMAGE_PULL_POLICY", &["IfNotPresent"], "set image.pullPolicy"),
    ("FETCHER_MINCPU", &["10m"], SIDECAR),
    ("FETCHER_MINMEM", &["16Mi"], SIDECAR),
    ("FETCHER_MAXCPU", &[], SIDECAR),
    ("FETCHER_MAXMEM", &[], SIDECAR),
    ("FETCHER_ALLOW_INSECURE_REGISTRIES", &[], "set pods.fetcher.insecureRegistries"),
    ("OTEL_EXPORTER_OTLP_ENDPOINT", &[], "set the values under traces"),
    ("JWT_SIGNING_KEY", &[], "set router.auth, or Tapline serves callers without a token"),
];
