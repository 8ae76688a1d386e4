#!/bin/sh
# Compiles the code to a Go plugin.
set -eu
# The build folder may be below somebody's workspace or repository, which must not count.
export GOWORK=off
if [ -f "$SRC_PKG" ]; then
  mkdir function
  cp "$SRC_PKG" function/function.go
  cd function
fi
[ -f go.mod ] || go mod init function 2>/dev/null
modules=mod
[ ! -d vendor ] || modules=vendor
go build -buildmode=plugin -buildvcs=false "-mod=$modules" -o "$DEPLOY_PKG" .
