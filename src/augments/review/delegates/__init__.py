"""Checks that call an external program. Each `ReviewCheck` in a file here is run."""
