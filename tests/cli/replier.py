"""What the tests' local hubs share."""

from http.server import BaseHTTPRequestHandler


class Replier(BaseHTTPRequestHandler):
    def log_message(self, *unused):
        pass

    def reply(self, status, headers=(), body=b"", size=None):
        self.send_response(status)
        for key, value in (dict(headers) | {"Content-Length": size or len(body)}).items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
