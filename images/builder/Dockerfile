# Compiles Rust and Python tools into components; see dsh_build/main.py. BASE is a Debian image.
ARG BASE
FROM ${BASE}

ARG RUST_VERSION=1.95.0
ARG COMPONENTIZE_PY_VERSION=0.25.1
ENV LANG=C.UTF-8 PATH=/opt/rust/bin:${PATH}

# The host's trusted roots, for networks that inspect TLS. Only the downloads below are told of them.
COPY ca-certificates.crt /opt/host-roots.crt

# gcc links procedural macros and build scripts. Of rustup only the toolchain stays: its proxies
# cost time on every compile and want a home folder.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      -o Dpkg::Options::=--force-unsafe-io \
      -o 'Dpkg::Options::=--path-exclude=/usr/share/man/*' \
      ca-certificates curl gcc libc6-dev python3 python3-pip-whl \
 && cat /etc/ssl/certs/ca-certificates.crt /opt/host-roots.crt > /tmp/roots.crt \
 && export SSL_CERT_FILE=/tmp/roots.crt RUSTUP_HOME=/opt/rustup CARGO_HOME=/tmp/cargo \
 && curl -fsSL --retry 3 -o /tmp/rustup-init \
      "https://static.rust-lang.org/rustup/dist/$(uname -m)-unknown-linux-gnu/rustup-init" \
 && chmod +x /tmp/rustup-init \
 && /tmp/rustup-init -y -q --no-modify-path --profile minimal \
      --default-toolchain "$RUST_VERSION" --target wasm32-unknown-unknown \
 && mv /opt/rustup/toolchains/* /opt/rust \
 && python3 "$(echo /usr/share/python-wheels/pip-*.whl)/pip" install -q --no-cache-dir --cert /tmp/roots.crt \
      --break-system-packages --root-user-action ignore --only-binary :all: \
      "componentize-py==$COMPONENTIZE_PY_VERSION" \
 && rm -rf /opt/rustup /opt/rust/share /tmp/* /var/lib/apt/lists/*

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
