"""The interface between the backends and the code that uses a sandbox."""
