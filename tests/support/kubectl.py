"""The test cluster, seen as an operator sees it."""

import json
import subprocess

from augments.sandbox.backends.sweeping import OWNER, owner


def kubectl(*arguments, given=None):
    stdin = given if given is None or isinstance(given, str) else json.dumps(given)
    done = subprocess.run(["kubectl", *arguments], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def ours(kind):
    return json.loads(kubectl("get", kind, "--all-namespaces", "-o", "json", "-l", f"{OWNER}={owner()}"))["items"]
