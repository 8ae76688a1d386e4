#!/bin/sh
# Runs the source's own script, which leaves its results beside the source.
set -eu
./build.sh
[ -e "$DEPLOY_PKG" ] || mv "$SRC_PKG" "$DEPLOY_PKG"
