"""One session's certificate authority. Its key never leaves this process."""

import os
import secrets
import ssl
import tempfile
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from augments.policy.hosts import as_address

_PEM = serialization.Encoding.PEM


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


class Authority:
    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"augments session {secrets.token_hex(4)}")
        uses = x509.KeyUsage(False, False, False, False, False, True, True, False, False)  # signs certificates and CRLs
        self.pem = self._sign(self._name, self._key, x509.BasicConstraints(True, 0), uses).decode()

    def _sign(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *critical: x509.ExtensionType) -> bytes:
        now = datetime.now(UTC)
        draft = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), now - timedelta(1), now + timedelta(90)
        )
        for extension in critical:
            draft = draft.add_extension(extension, critical=True)
        draft = draft.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return draft.add_extension(issuer, critical=False).sign(self._key, hashes.SHA256()).public_bytes(_PEM)

    def server_context(self, host: str) -> ssl.SSLContext:
        key = ec.generate_private_key(ec.SECP256R1())
        names = x509.SubjectAlternativeName(
            [x509.IPAddress(ip_address(host)) if as_address(host) else x509.DNSName(host)]
        )
        serving = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        certificate = self._sign(_name(host[-64:]), key, names, serving, x509.BasicConstraints(False, None))
        context, password = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), os.urandom(16).hex().encode()
        context.set_alpn_protocols(["http/1.1"])
        # The ssl module loads keys only from files, so this key is briefly written to one, encrypted.
        locked = key.private_bytes(
            _PEM, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(password)
        )
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(certificate + locked)
            context.load_cert_chain(file.name, password=password)
        return context
