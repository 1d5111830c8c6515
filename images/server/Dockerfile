# dsh itself. BASE is any Debian or Ubuntu image whose C library is as new as the one that dsh was built with.
ARG BASE
FROM ${BASE}

ENV DSH_DATA_DIR=/data HOME=/tmp
COPY ca-certificates.crt /etc/ssl/certs/
COPY dsh dsh-entrypoint /usr/local/bin/

# A new volume takes this folder's owner. It is no VOLUME, since an anonymous one would only seem to last.
RUN install -d -o 1000 -g 1000 -m 700 /data && dsh --version

ENTRYPOINT ["dsh-entrypoint"]
CMD ["serve"]
