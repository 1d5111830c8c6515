"""Serves the current folder on loopback, over HTTP and HTTPS. Prints the two ports."""

import ssl
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import trustme


class Handler(SimpleHTTPRequestHandler):
    def guess_type(self, path):
        if "/manifests/" in str(path):
            return "application/vnd.oci.image.manifest.v1+json"
        return "application/octet-stream"

    def log_message(self, *_):
        pass


authority = trustme.CA()
authority.cert_pem.write_to_path("authority.pem")
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
authority.issue_cert("localhost").configure_cert(context)

plain, secure = (ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2))
secure.socket = context.wrap_socket(secure.socket, server_side=True)
for server in (plain, secure):
    threading.Thread(target=server.serve_forever, daemon=True).start()
print(plain.server_port, secure.server_port, flush=True)
sys.stdin.read()
