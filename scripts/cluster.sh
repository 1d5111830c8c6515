#!/usr/bin/env bash
# Usage: cluster.sh up [IMAGE...] | load IMAGE... | down
# Runs a one-node Kubernetes for tests, with the named local Docker images. `up` prints the path of an admin kubeconfig.
set -euo pipefail
. "$(dirname "$0")/lib.sh"
PATH=$PATH:/usr/sbin:/sbin

version=1.34.3
volumes=300
templates=$(cd "$(dirname "$0")/../tests/harness/cluster" && pwd)
prefix=$cache/kubernetes
state=$cache/cluster
link=dsh-cluster
pause=dsh-cluster-pause

kubectl() { "$prefix/bin/kubectl" --kubeconfig "$state/kubeconfig" --cache-dir "$state/kubectl" "$@"; }

# Processes are found through their cgroups, because a saved id can come to name a stranger.
cgroups() { as_root xargs -r -a "$state/cgroups" -I{} find {} -depth -type d 2>/dev/null || true; }
processes() { cgroups | sed 's|$|/cgroup.procs|' | xargs -r -d '\n' cat 2>/dev/null | sort -u || true; }
is_running() { [ -s "$state/pid" ] && grep -qxf "$state/pid" <<<"$(processes)"; }
has_ended() { [ -z "$(processes)" ]; }

wait_for() {
  local what=$1 deadline=$((SECONDS + 180))
  shift
  until "$@" >/dev/null 2>&1; do
    if ((SECONDS > deadline)); then
      say "Gave up waiting for $what. See the logs in $state/log."
      exit 1
    fi
    sleep 0.5
  done
}

install_programs() {
  need containerd:containerd runc:runc ip:iproute2 openssl:openssl /usr/lib/cni/bridge:containernetworking-plugins
  need_static_busybox
  [ "$(cat "$prefix/version" 2>/dev/null)" = $version ] && return
  if ! command -v micromamba >/dev/null; then
    say "Install micromamba, which fetches Kubernetes from conda-forge, then run this again."
    exit 1
  fi
  say "Installing Kubernetes $version from conda-forge into $prefix"
  rm -rf "$prefix"
  micromamba create -y -q -p "$prefix" -c conda-forge kubernetes-server=$version kubernetes-client=$version etcd >&2
  echo $version >"$prefix/version"
}

certificate() {
  local name=$1 subject=$2
  shift 2
  openssl ecparam -genkey -noout -name prime256v1 | openssl pkey -out "$name.key"
  openssl req -x509 -days 365 -key "$name.key" -out "$name.crt" -subj "$subject" "$@"
}

make_credentials() (
  umask 077
  mkdir "$state/pki"
  cd "$state/pki"
  signed=(-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE)
  certificate ca /CN=dsh-cluster
  certificate tokens /CN=tokens
  certificate server /CN=server "${signed[@]}" -addext subjectAltName=IP:10.213.0.1,IP:10.213.1.1
  certificate admin /O=system:masters/CN=admin "${signed[@]}"
  sed -e "s|@CA@|$(base64 -w0 ca.crt)|" -e "s|@CERTIFICATE@|$(base64 -w0 admin.crt)|" -e "s|@KEY@|$(base64 -w0 admin.key)|" \
    "$templates/kubeconfig.yaml" >"$state/kubeconfig"
)

start() {
  if ip link show $link >/dev/null 2>&1; then
    say "The link $link belongs to a cluster from another build cache. Take that one down first."
    exit 1
  fi
  say "Starting Kubernetes $version"
  # The volumes are world-writable, so their parent keeps other users out.
  mkdir -m 700 "$state"
  mkdir "$state"/{log,volumes}
  seq -f "volumes/%g" $volumes | (cd "$state" && xargs mkdir -m 777)
  cp -r "$templates" "$state/config"
  touch "$state/cgroups" "$state/pid"
  make_credentials
  as_root env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin setsid -f bash "$state/config/node.sh" isolate "$state" "$prefix" \
    </dev/null >"$state/log/node.log" 2>&1 9>&-
  wait_for containerd test -S "$state/containerd.sock"

  local pid
  pid=$(cat "$state/pid")
  as_root ip link add $link type veth peer name machine netns "$pid"
  as_root nsenter -t "$pid" -n ip link set machine master pods up
  as_root ip address add 10.213.0.2/24 dev $link
  as_root ip link set $link up

  tar -C "$(dirname "$(command -v busybox)")" -ch busybox |
    docker import --change 'ENTRYPOINT ["/busybox", "sleep", "2147483647"]' - $pause >/dev/null
  load $pause
  docker rmi $pause >/dev/null

  wait_for "the default service account" kubectl get serviceaccount default
  {
    cat "$templates/runtime-class.yaml"
    for number in $(seq $volumes); do sed "s/@NUMBER@/$number/" "$templates/volume.yaml"; done
  } | kubectl create --validate=false -f - >/dev/null
  wait_for "the node" kubectl wait --for=condition=Ready node/dsh
  kubectl run probe --image=$pause --image-pull-policy=Never >/dev/null
  wait_for "a Pod to run" kubectl wait --for=condition=Ready pod/probe
  kubectl delete pod probe --now --wait=false >/dev/null
  touch "$state/ready"
}

load() {
  docker image inspect "$@" >/dev/null
  local image
  for image in "$@"; do
    # A name without a tag would save every tag.
    [[ ${image##*/} == *:* ]] || image=$image:latest
    docker save "$image" | as_root ctr -a "$state/containerd.sock" -n k8s.io images import - >/dev/null
  done
}

down() {
  [ -d "$state" ] || return 0
  # The kernel would remove the link with its namespace, but too late for a quick `up`.
  if is_running; then as_root ip link delete $link 2>/dev/null || true; fi
  processes | as_root xargs -r kill -KILL 2>/dev/null || true
  wait_for "the cluster's processes to end" has_ended
  cgroups | as_root xargs -r -d '\n' rmdir
  as_root rm -rf --one-file-system "$state"
}

mkdir -p "$cache"
exec 9>"$cache/cluster.lock"
flock 9

case ${1:-}:$# in
  up:*)
    if ! [ -e "$state/ready" ] || ! is_running; then
      down
      install_programs
      start
    fi
    [ $# = 1 ] || load "${@:2}"
    echo "$state/kubeconfig"
    ;;
  load:1) say "Name the images to load." && exit 2 ;;
  load:*)
    if ! is_running; then
      say "The cluster is not running. Run '$0 up' first."
      exit 1
    fi
    load "${@:2}"
    ;;
  down:1) down ;;
  *) say "Usage: $0 up [IMAGE...] | load IMAGE... | down" && exit 2 ;;
esac
