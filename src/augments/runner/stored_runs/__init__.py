"""What users do with a stored run: read it, fork it, turn it into a branch, verify it and remove it."""
