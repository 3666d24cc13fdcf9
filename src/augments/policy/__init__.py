"""Permissions and secrets. This package does not depend on a sandbox, and can be used alone."""

import lazy_loader as _lazy

# The stub beside this file lists the names. Each is imported on first use.
__getattr__, __dir__, __all__ = _lazy.attach_stub(__name__, __file__)
