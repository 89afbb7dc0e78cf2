"""An OpenAI-compatible server on loopback that answers the needle task, and misbehaves to order."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from runs import MODEL
from tokenizers import Tokenizer

TOKENIZER = Tokenizer.from_file(str(MODEL / "tokenizer.json"))


def answer_to(prompt):
    key = re.findall(r"code for (\w+)", prompt)[-1:]
    found = key and re.search(rf"code for {key[0]} is (\d+)", prompt)
    return f" {found[1]}." if found else " No idea."


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *unused):
        pass

    def reply(self, status, body, **headers):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for key, value in ({"Content-Length": len(data)} | headers).items():
            self.send_header(key, str(value))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        known = self.path == "/v1/models"
        listed = {"data": [{"id": name} for name in self.server.models]}
        self.reply(200 if known else 404, listed if known else "Not found")

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.requests.append(body | {"path": self.path, "key": self.headers["Authorization"]})
            fault = server.fault(len(server.requests))
            server.open += 1
            server.most_open = max(server.most_open, server.open)
        server.closing.wait(60 if fault == "slow" else server.pause)
        with server.lock:
            server.open -= 1
        if fault == "drop" or fault == "slow":
            return None
        if isinstance(fault, int):
            message = f"No, {self.headers['Authorization']}"
            return self.reply(fault, {"error": {"message": message}}, **{"Retry-After": 0})
        return self.echo(body) if body.get("echo") else self.complete(body, fault)

    def echo(self, body):
        logs = [None] + [-self.server.loss] * len(body["prompt"]) if self.server.loss else []
        self.reply(200, {"choices": [{"text": "", "logprobs": {"token_logprobs": logs}}]})

    def complete(self, body, fault):
        server = self.server
        prompt = body["messages"][0]["content"] if "messages" in body else body["prompt"]
        ids = TOKENIZER.encode(prompt).ids
        if len(ids) > server.refuses_past:
            return self.reply(400, {"error": {"message": "It exceeds the context size"}})
        ids = ids[-server.truncates_to :]
        text = server.answer(TOKENIZER.decode(ids))
        pieces = [text[:3], text[3:]]
        choices = [{"delta": {"content": x}} if "messages" in body else {"text": x} for x in pieces]
        events = [{"choices": [one]} for one in (*choices, {"finish_reason": "stop"})]
        if server.counts:
            events.append({"choices": [], "usage": {"prompt_tokens": len(ids)}})
        lines = [f"data: {json.dumps(event)}\n\n" for event in events] + ["data: [DONE]\n\n"]
        return self.reply(200, "".join(lines[: {"empty": 0, "cut": 1}.get(fault)]))


class Server(ThreadingHTTPServer):
    """`fault` says by its number what happens to a request."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.models, self.requests, self.answer, self.fault = ["one"], [], answer_to, {}.get
        self.refuses_past = self.truncates_to = 10**6
        self.counts, self.loss, self.pause, self.open, self.most_open = True, None, 0, 0, 0
        self.lock, self.closing = threading.Lock(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def server_close(self):
        self.closing.set()
        self.shutdown()
        super().server_close()
