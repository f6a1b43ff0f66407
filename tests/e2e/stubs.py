"""gRPC clients, generated from .proto files."""

import importlib
from pathlib import Path

import grpc
import grpc_tools
import pytest
from grpc_tools import protoc


def generate_client(include, files, service, out):
    """The messages of the first file, with the service's stub as `Stub`."""
    well_known = Path(grpc_tools.__file__).with_name("_proto")
    flags = [f"-I{include}", f"-I{well_known}", f"--python_out={out}", f"--grpc_python_out={out}"]
    assert protoc.main(["protoc", *flags, *files]) == 0
    module = files[0].removesuffix(".proto").replace("/", ".") + "_pb2"
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(out)
        messages = importlib.import_module(module)
        messages.Stub = getattr(importlib.import_module(module + "_grpc"), service + "Stub")
    return messages


def connect(cluster):
    return grpc.insecure_channel(cluster.grpc_address, [("grpc.enable_http_proxy", 0)])
