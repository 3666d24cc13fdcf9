"""Configure the programs in a sandbox to use the proxy and to trust its certificates."""

import os
import warnings
from collections.abc import Mapping
from contextlib import suppress

from augments.sandbox.network.dialing import AUTHORITY_VARIABLES
from augments.sandbox.network.rules import LOOPBACK, Rules


def trust_files(certificates: str, has_authority: bool) -> dict[str, bytes]:
    """Return trust stores by file name. Java's own store is replaced only if the host or the proxy adds a CA."""
    files = {"ca.pem": certificates.encode()}
    if has_authority or any(map(os.environ.get, AUTHORITY_VARIABLES)):
        files["ca.p12"] = _java_store(certificates)
    return files


def _java_store(certificates: str) -> bytes:
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import NoEncryption, pkcs12

    entries = []
    for index, pem in enumerate(certificates.split("-----BEGIN")[1:]):
        with suppress(ValueError), warnings.catch_warnings(action="ignore"):  # some old root CAs are invalid today
            certificate = x509.load_pem_x509_certificate(f"-----BEGIN{pem}".encode())
            entries.append(pkcs12.PKCS12Certificate(certificate, b"%d" % index))
    return pkcs12.serialize_java_truststore(entries, NoEncryption())


def settings(
    port: int, folder: str, trust: Mapping[str, bytes], rules: Rules, given: Mapping[str, str]
) -> tuple[dict[str, str], dict[str, bytes]]:
    """Return the variables that override those `given`, and the files in `folder` that they refer to."""
    files = {f"{folder}/{name}": content for name, content in trust.items()}
    files[f"{folder}/wgetrc"] = f"ca_certificate = {folder}/ca.pem\n".encode()
    own = ",".join(host for host in LOOPBACK if not rules.ports(host))
    routes = {"http_proxy": f"http://127.0.0.1:{port}", "https_proxy": f"http://127.0.0.1:{port}", "no_proxy": own}
    variables = routes | {name.upper(): value for name, value in routes.items()} | {"NODE_USE_ENV_PROXY": "1"}
    variables |= dict.fromkeys([*AUTHORITY_VARIABLES, "CARGO_HTTP_CAINFO"], f"{folder}/ca.pem")
    variables["WGETRC"] = given.get("WGETRC", f"{folder}/wgetrc")
    java = dict.fromkeys(["http.proxyHost", "https.proxyHost"], "127.0.0.1")
    java |= dict.fromkeys(["http.proxyPort", "https.proxyPort"], str(port))
    java["aether.connector.http.useSystemProperties"] = "true"  # for Maven 3.9
    if any(rules.ports(host) for host in LOOPBACK):  # any other value would exempt all of the loopback
        java["http.nonProxyHosts"] = ""
    if "ca.p12" in trust:
        java |= {"javax.net.ssl.trustStore": f"{folder}/ca.p12", "javax.net.ssl.trustStoreType": "PKCS12"}
    options = [f"-D{name}={value}" for name, value in java.items()]
    variables["JAVA_TOOL_OPTIONS"] = " ".join([*options, given.get("JAVA_TOOL_OPTIONS", "")]).strip()
    return variables, files
