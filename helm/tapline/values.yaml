# One image serves the router, the executor and the sidecar of function pods.
image:
  repository: tapline
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets, for the router and the executor. Function pods run this image too, as their sidecar, so if it is
  # private, each namespace of functions needs a pull Secret, named in pods.spec.imagePullSecrets.
  pullSecrets: []

# Whose functions are served. With neither a list nor a selector: every namespace's.
namespaces:
  # These alone, under namespaced Roles. They must exist.
  list: []
  # Those that match a label selector, such as "tapline=enabled".
  selector: ""
  # Where the pods of the namespace "default" run: Fission's functionNamespace.
  functionNamespace: ""
  # Served namespaces whose Environments any function may use.
  shared: []

tenancy:
  # As in Fission's chart. Both dynamic and cluster also serve namespaces.list, and give the executor cluster-wide rights.
  #   static   Only the values above choose.
  #   dynamic  The namespaces that have a FissionTenant, or the label fission.io/enabled=true.
  #   cluster  Also all others, except Kubernetes', Fission's, this release's, and those labelled fission.io/enabled=false.
  mode: static

# Marks the pools and pods of this installation. Empty: the release's name.
# After a change, `tapline cleanup --instance OLD` removes the old ones.
instance: ""

definitions:
  # Add minimal CRDs where the cluster has none. false: don't even look, which takes cluster-wide rights.
  install: true

# A level, or a list such as "warn,tapline=debug".
log: info
# text or json.
logFormat: text

traces:
  # An OTLP collector: host:port, or a URL. Empty: nothing is exported.
  endpoint: ""
  # grpc or http/protobuf. Empty: gRPC for host:port and for port 4317, otherwise HTTP.
  protocol: ""
  # false: TLS to an endpoint that is given as host:port.
  insecure: true
  # The share of new traces to sample. Cold starts, and some slow and failed requests, are exported regardless.
  ratio: 0.1
  # How long a request must take to count as slow, such as 250ms. Empty: 1s.
  slowRequest: ""
  # Where a trace can be seen, for links in status and the page: https://jaeger.example.com/trace/{trace_id}
  url: ""
  # A Secret whose key holds headers for the collector, as name=value,other=value.
  headers: {secretName: "", key: headers}

# Function pods.
pods:
  # Make an Environment's pool on first use. Set it beside a live Fission.
  lazyPools: false
  # Merged into every function pod: Fission's runtimePodSpec.podSpec. It may have any field, whatever unsafeSpecs says.
  spec: {}
  # What happens when an Environment or a Function asks for hostPath, privileged, a service account or the like:
  # refuse, warn or allow. Empty: a new installation refuses, and one that is older than this setting warns.
  # The executor tells them apart by an annotation on the Secret INSTANCE-loader, so set this before you delete that.
  unsafeSpecs: ""
  # What functions get as FISSION_ROUTER_URL, to call one another's triggers; none for no such variable.
  # Empty: the router's Service, unless router.tls or networkPolicy.routerFrom keeps functions from calling that.
  routerUrl: ""
  fetcher:
    # Registries of OCI packages that are reached by plain HTTP, each as host or host:port.
    insecureRegistries: []
    # Empty: the image above. Changing the sidecar's image rolls the pools.
    image: ""
    resources:
      requests: {cpu: 10m, memory: 16Mi}
      limits: {}

# Where the executor keeps asynchronous calls and the firings of timers. Choose sqlite or postgres: see docs/deploy.md.
# With neither, asynchronous calls get 501 and timers are off.
store:
  # A file on a volume. It needs executor.replicas: 1.
  sqlite:
    enabled: false
    # For the claim RELEASE-store, which outlasts the release. Leave room above maxMib.
    size: 8Gi
    # Empty: the cluster's default. It must not be a network file system, such as NFS.
    storageClass: ""
    # A claim of your own, in place of that one.
    existingClaim: ""
  # A Secret, in the release's namespace, whose key holds a postgres:// URL.
  postgres: {secretName: "", key: url}
  # Past this size, new calls get 503.
  maxMib: 4096
  # The executor's --async-concurrency: see docs/flags.md.
  asyncConcurrency: 32
  # How long results and dead letters are kept.
  resultTtl: 24h
  deadLetterTtl: 14d

# Where Fission's own components run, if they do.
fissionNamespace: fission

takeOver:
  # For a release in Fission's namespace, whose Services it is to take over: see docs/migration.md. It adds the Service
  # RELEASE-fallback for Fission's routers, and labels Tapline's so that the fission command finds them.
  # The executor also makes the service account of Fission's builders, as Fission's executor does.
  enabled: false
  # The port of Fission's router pods: its router.port.
  routerPort: 8888

# The Secret, in the release's namespace, with which Fission v1.23 and later sign its internal calls.
# Downloads from its storage service need it too, so copy it here if Fission is in another namespace.
internalAuth:
  secretName: fission-internal-auth
  key: secret
  # The secret before it, which the internal port accepts too.
  oldKey: oldSecret
  # false: the executor does not start without it.
  optional: true

# Mutual TLS on the executor's gRPC port.
tls:
  # Where the certificates come from:
  #   helm          Made at install and kept by upgrades. The CA's key is discarded. To renew all three, delete one
  #                 Secret and upgrade. `helm template` can't see existing Secrets, and makes new ones each time.
  #   cert-manager  Issued and renewed by cert-manager.
  #   secrets       Your own, with the DNS names tapline-executor and tapline-router. Clients expect the executor's
  #                 name whatever address they dial.
  #   none          Plaintext, for a mesh that does the same job.
  source: helm
  helm:
    days: 3650
  certManager:
    # Empty: a CA for this release alone. Another issuer must fill in ca.crt, and whoever can use it can get in.
    issuerRef: {}
    duration: 2160h
  # Each holds tls.crt, tls.key and ca.crt.
  secrets:
    executor: ""
    router: ""

# These policies limit ingress only, and need a network plugin that enforces them.
networkPolicy:
  enabled: true
  # NetworkPolicy peers that may call the router. Empty: anyone.
  # Without an internal port, include Fission's event triggers and KEDA's connectors.
  routerFrom: []
  # Admit function pods besides those peers. Whoever may create a pod can give it their labels.
  routerFromFunctions: false
  # Peers that may call its internal port. Empty: anyone if calls are signed, or else the pods of fissionNamespace
  # and KEDA's connectors.
  internalFrom: []
  # Where those connectors may run. Empty: namespaces.list, or anywhere if more is served or there is an internalFallback.
  # A connector has only the label `app`, so any pod there with that label is admitted, except functions and builders.
  connectorNamespaces: []
  # Admit Tapline to Fission's storage service and router. auto: where Fission's own policies are found, which
  # takes definitions.install or a release in fissionNamespace, and which `helm template` can't do.
  # true without those policies would shut everyone else out.
  besideFission: auto
  # Peers that may read metrics. Empty: anyone.
  metricsFrom: []
  # Peers, apart from the routers, that may reach the gRPC port.
  grpcFrom: []
  functionPods:
    # Close function pods to all but Tapline, in the namespaces that these values name.
    enabled: true
    # More namespaces to do that in. They must exist.
    namespaces: []
    # Further ingress rules, such as one for a function's own metrics port.
    extraIngress: []

# Each takes the labels by which your Prometheus or Grafana selects it.
monitoring:
  # These two need the Prometheus Operator's CRDs.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

# Ingresses for triggers with createingress or a routeConfig of the provider ingress, in the release's namespace.
ingresses:
  enabled: false
  # Globs for what a trigger may put on its Ingress. Narrow both unless every author of a trigger is trusted.
  annotations: ["*"]
  tlsSecrets: ["*"]

# HTTPRoutes for triggers with a routeConfig of the provider gateway, in the release's namespace.
gatewayAPI:
  enabled: false
  # The Gateway of a trigger that names none, as NAME or NAMESPACE/NAME.
  defaultParentRef: ""
  # Globs for the other Gateways that a trigger may name, as NAMESPACE/NAME, and for its HTTPRoute's annotations.
  # Narrow both unless every author of a trigger is trusted.
  parents: ["*"]
  annotations: ["*"]

router:
  replicas: 2
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 10
    targetCPUUtilizationPercentage: 70
  disruptionBudget:
    enabled: true
    maxUnavailable: 1
  # Read docs/deploy.md before you expose it.
  service:
    type: ClusterIP
    port: 80
    nodePort: null
    # Empty: PreferDualStack for a ClusterIP, and the cluster's first address family for the other types.
    ipFamilyPolicy: ""
    ipFamilies: []
    # Local keeps callers' addresses on a NodePort or a LoadBalancer, as limits.caller needs. Empty: Cluster.
    externalTrafficPolicy: ""
    annotations: {}
  # HTTPS, with HTTP/2, in place of plain HTTP on the Service. A new certificate needs no restart.
  tls:
    enabled: false
    # The Service's port, in place of service.port.
    port: 443
    # A Secret with tls.crt and tls.key. With certManager, the one that it writes. Empty: RELEASE-public-tls.
    secretName: ""
    # Set issuerRef to have a Certificate made, such as {kind: ClusterIssuer, name: letsencrypt}.
    certManager:
      issuerRef: {}
      dnsNames: []
      # Empty: the issuer's.
      duration: ""
  # Past these, a request gets 429. Each router counts for itself. See docs/limits.md.
  # A rate is a count and a period, such as 100/s or 500/5m. An empty rate, or an inFlight of 0, is no limit.
  limits:
    caller: {rate: "", inFlight: 0}
    namespace: {rate: "", inFlight: 0}
    # Other values for some namespaces, such as acme: {rate: 1000/s}.
    namespaces: {}
  # Addresses or ranges of the proxies in front, whose X-Forwarded-For then names the caller.
  trustedProxies: []
  # The longest that an unused lease is kept, such as 30s. Empty: each function's idletimeout.
  leaseKeep: ""
  # The longest wait for a slot, apart from a cold start.
  queueTimeout: 60s
  # Ask callers for a token. See docs/deploy.md.
  auth:
    enabled: false
    # In the release's namespace, with the keys username, password and jwtSigningKey. Fission's Secret `router`
    # has them, but gets new values at each upgrade of Fission, so use a copy or restart the routers then.
    secretName: router
    loginPath: /auth/login
    tokenLifetime: 2m
    issuer: fission
  # Serve /fission-function/ only through the Service RELEASE-router-internal.
  internal:
    enabled: false
    # Beside Fission, the same as its router.internalPort.
    port: 8889
    # Ask for Fission's signatures. The routers then do not start without the Secret of internalAuth.
    signed: true
  accessLog: false
  structuredErrors: true
  # Show a failure's cause to callers that send X-Fission-Debug: true.
  debugErrors: false
  securityHeaders: true
  # What /_version says, such as v1.22.0 for that CLI's `fission check`. Empty: Tapline's version.
  reportedVersion: ""
  # How long requests in flight may take at shutdown. The pod's grace period follows it.
  drainSeconds: 60
  useEncodedPath: false
  # Fission's router and its internal listener, as http URLs. They get the requests that have no route here.
  fallback: ""
  internalFallback: ""
  resources:
    # The 64 MiB of --max-buffered-mib, the router itself, and about 3,000 connections.
    requests: {cpu: 100m, memory: 128Mi}
  extraArgs: []
  extraEnv: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # Empty: across nodes where possible.
  topologySpreadConstraints: []
  priorityClassName: ""

executor:
  # One leads, and the others stand by. With store.sqlite there can be only one.
  replicas: 2
  disruptionBudget:
    enabled: true
    maxUnavailable: 1
  # The most pods for the functions of one namespace, and of one Environment: a number for all, names with their own, or
  # both, as in "50,team-a=200" and "shared/gpu=4". Empty: no limit.
  maxNamespacePods: ""
  maxEnvironmentPods: ""
  # wait: a request waits for a busy slot when that is quicker than a cold start. eager: every waiter gets a pod.
  startPolicy: wait
  # fixed or learned. With learned, coldStartCost is how long a pod may stand idle to save one cold start.
  keepAlive: fixed
  coldStartCost: 1h
  # The most pods that provisioned concurrency gives one function.
  maxProvisionedPods: 20
  # Fission's HTTP API on port 8888, for a stock Fission router.
  fissionApi:
    enabled: false
    # NetworkPolicy peers that may call it. Empty: the pods labelled svc=router in fissionNamespace.
    from: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  extraArgs: []
  extraEnv: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # Empty: across nodes where possible.
  topologySpreadConstraints: []
  priorityClassName: ""

# For the router and the executor. They meet the "restricted" Pod Security Standard.
# The user is the image's, 10001, unless the cluster assigns one, as OpenShift does. An image of your own needs a
# numeric USER, or runAsUser here and in pods.spec.securityContext.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
