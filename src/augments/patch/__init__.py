"""Parse a unified diff or a `*** Begin Patch` envelope, and compute the resulting files. No I/O."""
