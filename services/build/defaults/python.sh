#!/bin/sh
# Installs requirements.txt beside the code.
set -eu
pip3 install --disable-pip-version-check --no-input --requirement requirements.txt --target "$SRC_PKG"
mv "$SRC_PKG" "$DEPLOY_PKG"
