"""A collector on loopback that reads what it is sent with OpenTelemetry's own schema."""

import contextlib
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from tests.e2e.cluster import wait_for


def attributes(holder):
    return {entry.key: getattr(entry.value, entry.value.WhichOneof("value")) for entry in holder.attributes}


class Collector:
    """Speaks `protocol`, over TLS if it has an identity. It answers only while `answering` is set."""

    def __init__(self, protocol="grpc", identity=None):
        self.exports = []  # Of headers and a message.
        self.rejects = 0  # Spans of each export.
        self.answering = threading.Event()
        self.answering.set()
        self._stack = contextlib.ExitStack()
        port = self._serve_grpc(identity) if protocol == "grpc" else self._serve_http(identity)
        self.address = f"127.0.0.1:{port}"

    def spans(self):
        messages = [message for _, message in self.exports]
        return [span for m in messages for r in m.resource_spans for scope in r.scope_spans for span in scope.spans]

    def request_spans(self, request_id):
        return [span for span in self.spans() if attributes(span).get("gen_ai.request.id") == request_id]

    def trace_of(self, request_id):
        """The request's span, and its children."""
        span = wait_for(lambda: self.request_spans(request_id), f"the span of {request_id}")[0]
        return span, [child for child in self.spans() if child.parent_span_id == span.span_id]

    def _take(self, headers, message):
        self.exports.append((headers, message))
        self.answering.wait()
        return trace_service_pb2.ExportTraceServiceResponse(partial_success={"rejected_spans": self.rejects})

    def Export(self, message, context):
        return self._take(dict(context.invocation_metadata()), message)

    def _serve_grpc(self, identity):
        server = grpc.server(self._stack.enter_context(ThreadPoolExecutor(4)))
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(self, server)
        if identity:
            pair = identity.key.read_bytes(), identity.cert.read_bytes()
            port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
        else:
            port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        self._stack.callback(lambda: server.stop(None).wait())
        return port

    def _serve_http(self, identity):
        take = self._take

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                assert (self.path, self.headers["Content-Type"]) == ("/v1/traces", "application/x-protobuf")
                body = self.rfile.read(int(self.headers["Content-Length"]))
                message = trace_service_pb2.ExportTraceServiceRequest.FromString(body)
                reply = take(dict(self.headers), message).SerializeToString()
                with contextlib.suppress(OSError):
                    self.send_response(200)
                    self.send_header("Content-Length", str(len(reply)))
                    self.end_headers()
                    self.wfile.write(reply)

        server = self._stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        if identity:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(identity.cert, identity.key)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        self._stack.callback(server.shutdown)
        return server.server_port

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._stack.close()
