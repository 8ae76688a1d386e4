name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          # The proto is compared with an earlier commit's.
          fetch-depth: 0
      - run: rustup update stable && rustup default stable
      - uses: Swatinem/rust-cache@v2
      - run: .ci/run

  # What the test cluster leaves out: the image, Fission's runtime image, a kubelet and a pod network.
  kind:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: helm/kind-action@v1
        with:
          cluster_name: tapline
      - run: docker build --tag tapline:check .
      - run: kind load docker-image tapline:check --name tapline
      - run: tests/containers/check --kubeconfig ~/.kube/config --image tapline:check --runtime-image ghcr.io/fission/python-env
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: logs
          path: target/containers/logs
