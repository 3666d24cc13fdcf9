"""The program that confines itself and then becomes the command. Standard library only.

It takes bubblewrap's own options for the file system, so one list of them serves every Linux runner.
It adds `--layers SOURCE FOLDER TARGET` for an overlay, and `--try-layers` for one that may start empty instead.
"""
