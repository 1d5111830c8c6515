# The image that projects get unless they name another. BASE is any Debian or Ubuntu image.
ARG BASE
FROM ${BASE}

# Python's packages may go to the home folder, which outlives the container.
ENV LANG=C.UTF-8 PIP_BREAK_SYSTEM_PACKAGES=1

WORKDIR /workspace

# This is one step and the last, because some storage drivers read the whole image after each.
# - sudo is for everyone: the project's user has the host user's id, which is not known yet.
# - Every program loads its locale as it starts, and from an archive that is one file in place of twelve.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends -o Dpkg::Options::=--force-unsafe-io \
      build-essential ca-certificates curl file git jq less nodejs npm openssh-client pkg-config procps \
      python-is-python3 python3 python3-dev python3-pip python3-venv ripgrep sqlite3 sudo unzip xz-utils \
 && rm -rf /var/lib/apt/lists/* \
 && echo 'ALL ALL=(ALL:ALL) NOPASSWD: ALL' > /etc/sudoers.d/dsh \
 && echo 'Defaults env_keep += "DEBIAN_FRONTEND http_proxy https_proxy no_proxy HTTP_PROXY HTTPS_PROXY NO_PROXY"' >> /etc/sudoers.d/dsh \
 && chmod 440 /etc/sudoers.d/dsh \
 && { localedef --add-to-archive /usr/lib/locale/C.utf8 || true; }
