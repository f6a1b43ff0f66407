"""A small OpenAI-compatible server whose chunks and faults a test chooses."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WORD = ' "é"'


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        self.server.connections.append(self.client_address)
        with contextlib.suppress(OSError):
            super().handle()

    def reply(self, status, body):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        if self.server.models is None or self.path != f"{self.server.prefix}/v1/models":
            return self.reply(404, b"<h1>Not here</h1>")
        self.reply(200, {"data": self.server.models})

    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.chat = "messages" in self.body
        if self.path != f"{self.server.prefix}/v1/{'chat/' if self.chat else ''}completions":
            return self.reply(404, b"")
        prompt = self.body.get("prompt")
        if isinstance(prompt, list) and max(prompt) >= self.server.vocabulary:
            return self.reply(400, {"error": {"message": "unknown token"}})
        prompt = prompt or self.body["messages"][0]["content"]
        if prompt == "Hello" or len(prompt) == 1:
            return self.answer()  # The probe.
        with self.server.lock:
            index = len(self.server.bodies)
            self.server.headers.append(self.headers)
            self.server.bodies.append(self.body)
        self.server.behave(self, index)

    def start_stream(self):
        self.send_response(200)
        self.send_header(*(("Transfer-Encoding", "chunked") if self.server.chunked else ("Connection", "close")))
        self.end_headers()

    def write(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data) if self.server.chunked else data)

    def event(self, choices, tokens=None, **fields):
        usage = None if tokens is None else {"completion_tokens": tokens}
        self.write(f"data: {json.dumps({'choices': choices, 'usage': usage, **fields})}\n\n".encode())

    def tokens(self, count, so_far):
        text = {"delta": {"content": WORD * count}} if self.chat else {"text": WORD * count}
        running = self.server.running_usage and self.body["stream_options"].get("continuous_usage_stats")
        self.event([text | {"finish_reason": None}], so_far if running else None)

    def answer(self):
        total = self.body.get("max_tokens") or self.body["max_completion_tokens"]
        self.start_stream()
        if self.chat:
            self.event([{"delta": {"role": "assistant", "content": ""}}])
        sent = 0
        for size in [*self.server.chunk_sizes, *[1] * total]:
            if size := min(size, total - sent):
                sent += size
                self.tokens(size, sent)
        self.event([{"delta": {}, "text": "", "finish_reason": "length"}])
        self.event([], total)
        self.write(b"data: [DONE]\n\n")
        self.write(b"")


class MockOpenAi(ThreadingHTTPServer):
    """Keywords replace the attributes below. `behave(handler, index)` answers each request but the probes, which are
    those whose prompt is one token or "Hello"."""

    request_queue_size = 512

    prefix = ""
    models = ({"id": "mock"},)
    vocabulary = 32000
    chunk_sizes = ()
    running_usage = True
    chunked = True
    tls = None

    def __init__(self, behave=lambda handler, _: handler.answer(), **attributes):
        super().__init__(("127.0.0.1", 0), Handler)
        vars(self).update(attributes, behave=behave)
        self.lock = threading.Lock()
        self.headers, self.bodies, self.connections = [], [], []
        self.closing = threading.Event()
        if self.tls:
            self.socket = self.tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if self.tls else 'http'}://127.0.0.1:{self.server_port}{self.prefix}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()
