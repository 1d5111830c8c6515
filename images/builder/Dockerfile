# Compiles Rust and Python tools into components; see dsh_build/main.py. BASE is a Debian image.
ARG BASE
FROM ${BASE}

ARG RUST_VERSION=1.96.0
ARG PY_RATTLER_VERSION=0.30.0
ARG COMPONENTIZE_PY_VERSION=0.25.1
ENV LANG=C.UTF-8 PATH=/opt/rust/bin:${PATH}

# The host's trusted roots, for networks that inspect TLS. Only the downloads below are told of them.
COPY ca-certificates.crt /opt/host-roots.crt
COPY install_rust.py /tmp/

# gcc links procedural macros and build scripts. py-rattler, a conda client, is needed only to
# install Rust, so it and its caches stay in /tmp. The linker's copy of LLVM (190 MB) becomes a link
# to the compiler's.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      -o Dpkg::Options::=--force-unsafe-io \
      -o 'Dpkg::Options::=--path-exclude=/usr/share/man/*' \
      ca-certificates gcc libc6-dev python3 python3-pip-whl \
 && cat /etc/ssl/certs/ca-certificates.crt /opt/host-roots.crt > /tmp/roots.crt \
 && export SSL_CERT_FILE=/tmp/roots.crt HOME=/tmp \
 && pip_install() { \
      python3 "$(echo /usr/share/python-wheels/pip-*.whl)/pip" install -q --no-cache-dir --cert /tmp/roots.crt \
        --break-system-packages --root-user-action ignore --only-binary :all: "$@"; \
    } \
 && pip_install "componentize-py==$COMPONENTIZE_PY_VERSION" \
 && pip_install --target /tmp/rattler "py-rattler==$PY_RATTLER_VERSION" \
 && PYTHONPATH=/tmp/rattler python3 /tmp/install_rust.py "$RUST_VERSION" /opt/rust \
 && cd /opt/rust \
 && ln -sf /opt/rust/lib/libLLVM.so.* lib/rustlib/*-linux-gnu/lib/ \
 && rm -rf share conda-meta bin/*clippy* bin/*fmt bin/rustdoc lib/rustlib/*/bin/llvm-* /var/lib/apt/lists/* \
 && find /tmp -mindepth 1 -delete

COPY . /opt/dsh

# Compiles the SDK and keeps the sources of its dependencies, since the container has no network.
RUN cd /opt/dsh/rust \
 && cp ../Cargo.lock . \
 && export CARGO_HOME=/tmp/cargo \
 && cat /etc/ssl/certs/ca-certificates.crt /opt/host-roots.crt > /tmp/roots.crt \
 && CARGO_HTTP_CAINFO=/tmp/roots.crt cargo vendor -q /opt/dsh/vendor \
 && cp cargo-config.toml "$CARGO_HOME/config.toml" \
 && cargo build -q --release --offline \
 && python3 -m compileall -q /opt/dsh/dsh_build \
 && chmod -R a+rX /opt/dsh \
 && install -m 755 /opt/dsh/dsh-build /usr/local/bin/ \
 && rm -rf /tmp/*
