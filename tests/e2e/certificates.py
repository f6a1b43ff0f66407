"""Certificate authorities and certificates that last as long as a test."""

import datetime
import ipaddress
import ssl
import tempfile
from dataclasses import dataclass
from pathlib import Path

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

SERVER, CLIENT = ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH
PEM = serialization.Encoding.PEM
LOOPBACK = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))


def key_pem(key, password=None):
    encryption = serialization.BestAvailableEncryption(password) if password else serialization.NoEncryption()
    return key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, encryption)


@dataclass
class Identity:
    cert: Path
    key: Path


class Authority:
    """A root, or with `parent` an intermediate, which its certificates carry as their chain. `pem` is the root's."""

    def __init__(self, folder, name, parent=None):
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
        own = (parent or self)._sign(self._name, self._key, [x509.BasicConstraints(ca=True, path_length=None)])
        self._chain = own if parent else b""
        self.pem = parent.pem if parent else folder / f"{name}.pem"
        if not parent:
            self.pem.write_bytes(own)

    def _sign(self, subject, key, extensions, days=(-1, 1)):
        start, end = (datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=day) for day in days)
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), start, end
        )
        for extension in extensions:
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(PEM)

    def issue(self, *usages, host=None, days=(-1, 1), key=None):
        """It is valid between `days` from now, and names no host unless given one."""
        key = key or ec.generate_private_key(ec.SECP256R1())
        extensions = [x509.ExtendedKeyUsage(usages), *([x509.SubjectAlternativeName([host])] if host else [])]
        subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "test")])
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        identity = Identity(folder / "tls.crt", folder / "tls.key")
        identity.cert.write_bytes(self._sign(subject, key, extensions, days) + self._chain)
        identity.key.write_bytes(key_pem(key))
        return identity


class Secret(Identity):
    """A folder that changes as a mounted Kubernetes secret does: by swapping one symbolic link."""

    def __init__(self, folder, identity, *authorities):
        self._folder = Path(tempfile.mkdtemp(dir=folder))
        self.cert, self.key, self.ca = (self._folder / name for name in ("tls.crt", "tls.key", "ca.crt"))
        for path in (self.cert, self.key, self.ca):
            path.symlink_to(f"..data/{path.name}")
        self.replace(identity, *authorities)

    def replace(self, identity, *authorities):
        data = Path(tempfile.mkdtemp(dir=self._folder))
        (data / "tls.crt").write_bytes(identity.cert.read_bytes())
        (data / "tls.key").write_bytes(identity.key.read_bytes())
        (data / "ca.crt").write_bytes(b"".join(authority.pem.read_bytes() for authority in authorities))
        (self._folder / "..next").symlink_to(data.name)
        (self._folder / "..next").replace(self._folder / "..data")

    def client_flags(self):
        return [f"--ssl-certfile={self.cert}", f"--ssl-keyfile={self.key}", f"--ssl-ca-certs={self.ca}"]

    def cluster_flags(self):
        return [f"--cluster-tls-cert={self.cert}", f"--cluster-tls-key={self.key}", f"--cluster-tls-ca={self.ca}"]


@dataclass
class Caller:
    """What a client trusts, and what it shows."""

    trusted: Authority
    identity: Identity | None = None

    def context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self.trusted.pem)
        if self.identity:
            context.load_cert_chain(self.identity.cert, self.identity.key)
        return context

    def channel(self, address, server_name=None):
        """It has a connection of its own."""
        shown = (self.identity.key.read_bytes(), self.identity.cert.read_bytes()) if self.identity else ()
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        options += [("grpc.ssl_target_name_override", server_name)] if server_name else []
        return grpc.secure_channel(
            address, grpc.ssl_channel_credentials(self.trusted.pem.read_bytes(), *shown), options
        )
