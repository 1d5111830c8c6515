#!/usr/bin/env bash
# Usage: test-cluster.sh DSH COMMAND...
# Runs a command while there is a cluster that has the tests' images, DSH's own among them.
set -euo pipefail
. "$(dirname "$0")/lib.sh"
cluster=$(dirname "$0")/cluster.sh

trap '"$cluster" down; docker rmi dsh-test-server >/dev/null 2>&1 || true' EXIT
DSH_DATA_DIR=$cache/data "$1" build server --tag dsh-test-server --force >/dev/null
DSH_TEST_KUBECONFIG=$("$cluster" up dsh-default dsh-test-busybox dsh-test-server)
export DSH_TEST_KUBECONFIG DSH_TEST_KUBECTL=$cache/kubernetes/bin/kubectl
"${@:2}"
