#!/bin/sh
# Installs the dependencies of composer.json, unless the source brings them.
set -eu
[ -d vendor ] || composer install --no-interaction
mv "$SRC_PKG" "$DEPLOY_PKG"
