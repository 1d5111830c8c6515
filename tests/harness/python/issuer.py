"""An OAuth issuer's public side, on loopback. Prints its URL, and then signs a token for each line of JSON.

A line has claims, where null leaves one out, and `key`: `first`, `second`, `stranger`, `shared`, `none`
or the name of another algorithm.
The second key is published when it is first used.
"""

import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

SHARED = "a secret that anyone can read, in the key set"
KEYS = {
    "first": ("RS256", rsa.generate_private_key(65537, 2048)),
    "second": ("ES256", ec.generate_private_key(ec.SECP256R1())),
    "stranger": ("RS256", rsa.generate_private_key(65537, 2048)),
    "shared": ("HS256", SHARED),
    "none": ("none", None),
}
KEYS |= {name: (name, KEYS["first"][1]) for name in ["RS384", "RS512", "PS256", "PS384", "PS512"]}
KEYS["ES384"] = ("ES384", ec.generate_private_key(ec.SECP384R1()))
KEYS["EdDSA"] = ("EdDSA", ed25519.Ed25519PrivateKey.generate())
published = set(KEYS) - {"second", "stranger", "none"}


def jwk(name):
    algorithm, key = KEYS[name]
    public = key if name == "shared" else key.public_key()
    return {**jwt.get_algorithm_by_name(algorithm).to_jwk(public, as_dict=True), "kid": name}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        found = {
            # The keys are optional in this one.
            "/.well-known/oauth-authorization-server/realm": {"issuer": URL},
            "/realm/.well-known/openid-configuration": {"issuer": URL, "jwks_uri": f"{URL}/keys"},
            "/realm/keys": {"keys": [jwk(name) for name in published]},
        }.get(self.path)
        self.send_response(200 if found else 404)
        self.end_headers()
        self.wfile.write(json.dumps(found).encode())

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
URL = f"http://127.0.0.1:{server.server_port}/realm"
threading.Thread(target=server.serve_forever, daemon=True).start()
print(URL, flush=True)
for line in sys.stdin:
    claims = {"iss": URL, "exp": int(time.time()) + 600, "key": "first", **json.loads(line)}
    name = claims.pop("key")
    published |= {name} & {"second"}
    algorithm, key = KEYS[name]
    claims = {claim: value for claim, value in claims.items() if value is not None}
    header = {"kid": name if name in published else "first"}
    print(jwt.encode(claims, key, algorithm, header), flush=True)
