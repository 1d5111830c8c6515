"""Usage: flat_bucket.py KEY...

A bucket that starts with these empty objects and, like Amazon's, knows no folders. Each listing's first
page is empty. It prints its port, and `GET /keys` gives all that it holds.
"""

import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape, unescape

objects = dict.fromkeys(sys.argv[1:], b"")


def listing(query):
    if "continuation-token" not in query:
        return "<IsTruncated>true</IsTruncated><NextContinuationToken>more</NextContinuationToken>"
    prefix = query.get("prefix", "")
    found = {}
    for key in sorted(key for key in objects if key.startswith(prefix)):
        name, slash, _ = key[len(prefix) :].partition("/")
        if slash and "delimiter" in query:
            folder = escape(prefix + name + slash)
            found[folder] = f"<CommonPrefixes><Prefix>{folder}</Prefix></CommonPrefixes>"
        else:
            facts = f"<Size>{len(objects[key])}</Size><LastModified>2020-01-01T00:00:00Z</LastModified>"
            found[key] = f"<Contents><Key>{escape(key)}</Key>{facts}</Contents>"
    return "".join(found.values())


class Bucket(BaseHTTPRequestHandler):
    def answer(self):
        url = urlsplit(self.path)
        key = unquote(url.path).removeprefix("/work").removeprefix("/")
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        source = self.headers["x-amz-copy-source"]
        if url.path == "/keys":
            return "\n".join(sorted(objects)).encode()
        if "list-type" in query:
            return f"<ListBucketResult>{listing(query)}</ListBucketResult>".encode()
        if "delete" in query:
            keys = re.findall("<Key>(.*?)</Key>", body.decode())
            for each in keys:
                objects.pop(unescape(each), None)
            deleted = "".join(f"<Deleted><Key>{each}</Key></Deleted>" for each in keys)
            return f"<DeleteResult>{deleted}</DeleteResult>".encode()
        if self.command == "DELETE":
            objects.pop(key, None)
        elif self.command == "PUT":
            objects[key] = objects[unquote(source).removeprefix("work/")] if source else body
        else:
            return objects[key]
        return b""

    def do_GET(self):
        try:
            body, status = self.answer(), 200
        except KeyError:
            body, status = b"", 404
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"tag"')
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), Bucket)
print(server.server_port, flush=True)
server.serve_forever()
