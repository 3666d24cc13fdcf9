"""The program that confines itself and then execs the command. Standard library only.

It accepts bubblewrap's file system options, so one list of options works for every Linux runner. It adds `--layers
SOURCE FOLDER TARGET` for an overlay, and `--try-layers` for an overlay that falls back to an empty folder.
"""
