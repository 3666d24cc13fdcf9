"""Tiny packages, and the files by which each kind of index serves one."""

import base64
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text.encode())
            archive.addfile(entry, io.BytesIO(text.encode()))
    return buffer.getvalue()


def npm_package(name):
    manifest = json.dumps({"name": name, "version": "1.0.0"})
    return tarred({"package/package.json": manifest, "package/index.js": "module.exports = 42"})


def python_index(files):
    """Each of these gives the files of an index whose downloads are at the URL `files`."""
    info, wheel = "iniconfig-1.0.dist-info", "iniconfig-1.0-py3-none-any.whl"
    parts = {"iniconfig.py": "VALUE = 42", f"{info}/METADATA": "Metadata-Version: 2.1\nName: iniconfig\nVersion: 1.0\n"}
    parts |= {f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n", f"{info}/RECORD": ""}
    return {"iniconfig/index.html": f'<!DOCTYPE html><a href="{files}/{wheel}">{wheel}</a>', wheel: zipped(parts)}


def npm_index(files):
    digest = base64.b64encode(hashlib.sha512(package := npm_package("ms")).digest()).decode()
    version = {
        "name": "ms",
        "version": "1.0.0",
        "dist": {"tarball": f"{files}/ms.tgz", "integrity": f"sha512-{digest}"},
    }
    return {
        "ms": json.dumps({"name": "ms", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}),
        "ms.tgz": package,
    }


def cargo_index(files):
    manifest = '[package]\nname = "cfg-if"\nversion = "1.0.0"\n'
    crate = tarred({"cfg-if-1.0.0/Cargo.toml": manifest, "cfg-if-1.0.0/src/lib.rs": "pub const VALUE: u8 = 42;"})
    line = {"name": "cfg-if", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
    return {"config.json": json.dumps({"dl": files}), "cf/g-/cfg-if": json.dumps(line), "cfg-if/1.0.0/download": crate}


def go_index(files):
    module, at = (
        {"go.mod": "module rsc.io/quote\n", "q.go": "package quote\nconst Value = 42\n"},
        "rsc.io/quote/@v/v1.5.2",
    )
    archive = zipped({f"rsc.io/quote@v1.5.2/{name}": text for name, text in module.items()})
    return {f"{at}.info": '{"Version": "v1.5.2"}', f"{at}.mod": module["go.mod"], f"{at}.zip": archive}


def maven_index(files):
    pom = (
        "<project><modelVersion>4.0.0</modelVersion><groupId>g</groupId><artifactId>a</artifactId><version>42</version>"
    )
    pom += "<packaging>pom</packaging></project>"
    return {"g/a/42/a-42.pom": pom, "g/a/42/a-42.pom.sha1": hashlib.sha1(pom.encode()).hexdigest()}


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def serving_folder(folder, name="127.0.0.1", authority=None):
    """Gives its URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Quiet, directory=folder)) as server:
        if authority:
            context = authority.server_context(name)
            server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http{'s' * bool(authority)}://{name}:{server.server_port}"
        server.shutdown()
