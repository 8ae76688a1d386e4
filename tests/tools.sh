# shellcheck shell=bash
# Installs what the tests and CI need, unless it is on PATH already. Source it from the repository's root.

tools=$PWD/target/tools

# need_from_apt PROGRAM PACKAGE
need_from_apt() {
  ! command -v "$1" >/dev/null || return 0
  install_with_apt "$2"
}

install_with_apt() {
  local as_root=()
  if ! command -v apt-get >/dev/null; then
    echo "there is no apt-get here: install $1 by hand" >&2
    return 1
  fi
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$1"
}

# need_from_conda PROGRAM PACKAGE[=VERSION]
# Each package has a folder of its own, so adding one never changes another.
need_from_conda() {
  local prefix=$tools/${2/=/-} installer
  ! command -v "$1" >/dev/null || return 0
  if [[ ! -x $prefix/bin/$1 ]]; then
    if ! installer=$(command -v micromamba || command -v conda); then
      echo "$1 is missing: put it on PATH, or install micromamba or conda to have it fetched" >&2
      return 1
    fi
    rm -rf "$prefix"
    "$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$2"
  fi
  PATH=$PATH:$prefix/bin
}

# What tests/cluster/up runs, and Helm.
need_cluster_tools() {
  need_from_apt openssl openssl
  need_from_conda etcd etcd
  need_from_conda kube-apiserver kubernetes-server=1.34
  need_from_conda kube-controller-manager kubernetes-server=1.34
  need_from_conda kubectl kubernetes-client=1.34
  need_from_conda helm kubernetes-helm
}

# Sets TAPLINE_TEST_GATEWAY_CRDS to the folder of the Gateway API's definitions, which come with its Go module.
need_gateway_crds() {
  local module
  [[ -z ${TAPLINE_TEST_GATEWAY_CRDS-} ]] || return 0
  need_from_conda go go
  module=$(GOMODCACHE=$tools/go-modules go mod download -modcacherw -json sigs.k8s.io/gateway-api@v1.6.3)
  TAPLINE_TEST_GATEWAY_CRDS=$(python3 -c 'import json, sys; print(json.load(sys.stdin)["Dir"])' <<<"$module")
  export TAPLINE_TEST_GATEWAY_CRDS+=/config/crd/standard
}

# Puts first on PATH a python3 that has Flask and websockets, leaving the machine's own alone.
need_python_libraries() {
  local prefix=$tools/flask
  ! python3 -c 'import flask, websockets' 2>/dev/null || return 0
  if ! "$prefix/bin/python3" -c 'import flask, websockets' 2>/dev/null; then
    python3 -c 'import ensurepip' 2>/dev/null || install_with_apt python3-venv
    python3 -m venv --clear "$prefix"
    "$prefix/bin/python3" -m pip install --quiet --disable-pip-version-check 'flask>=3.1,<4' 'websockets>=15'
  fi
  PATH=$prefix/bin:$PATH
}

# Fills the tests' cache, so that no test spends its time limit waiting for an installation.
need_host_libraries() {
  local hosts=services/executor/backend/process/hosts cache=$PWD/target/tmp/cache/libraries
  TAPLINE_HOST_LIBRARIES=$cache python3 -B $hosts/python/_tapline_libraries.py fastapi uvicorn gevent_ws >/dev/null
  TAPLINE_HOST_LIBRARIES=$cache node $hosts/node/libraries.cjs express ws >/dev/null
}

# Debian keeps the server's programs off PATH.
need_postgres() {
  ! command -v initdb >/dev/null || return 0
  compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || install_with_apt postgresql
  PATH=$PATH:$(dirname "$(compgen -G '/usr/lib/postgresql/*/bin/initdb' | sort -V | tail -n 1)")
}

# What the ignored tests need.
need_test_tools() {
  need_from_apt chromedriver chromium-driver
  need_from_apt curl curl
  need_from_apt docker-registry docker-registry
  need_from_apt gcc gcc
  need_from_apt git git
  need_from_apt node nodejs
  need_from_apt npm npm
  need_from_apt openssl openssl
  need_from_apt php php-cli
  need_from_apt prometheus prometheus
  need_from_conda buf buf
  need_from_conda grpcurl grpcurl
  need_from_conda dlv delve
  need_from_conda go go
  need_postgres
  need_python_libraries
  need_host_libraries
  need_cluster_tools
  need_gateway_crds
}

# Most end-to-end tests wait for over half of their time. More threads than this would only starve their elections.
use_more_test_threads() {
  export RUST_TEST_THREADS=${RUST_TEST_THREADS:-$(($(nproc) + 2))}
}

# What tests/interop runs, apart from Fission and the cluster.
need_interop_tools() {
  PATH=$PATH:/usr/sbin
  need_from_apt ip iproute2
  need_from_apt nft nftables
  need_from_apt node nodejs
  need_from_apt npm npm
  need_from_apt gcc gcc
  need_from_conda go go
  need_python_libraries
}
