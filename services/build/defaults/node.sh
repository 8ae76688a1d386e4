#!/bin/sh
# Installs the dependencies of package.json beside the code.
set -eu
set -- npm install --no-audit --no-fund
if [ -n "${NPM_TOKEN:-}" ] && [ -n "${NPM_REGISTRY:-}" ]; then
  # As a variable, the token stays out of the user's own .npmrc.
  set -- env "npm_config_//$NPM_REGISTRY/:_authToken=$NPM_TOKEN" "$@"
fi
"$@"
mv "$SRC_PKG" "$DEPLOY_PKG"
