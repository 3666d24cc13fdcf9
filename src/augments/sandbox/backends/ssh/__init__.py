"""The backend that confines commands on another Linux machine, through the user's own `ssh`."""
