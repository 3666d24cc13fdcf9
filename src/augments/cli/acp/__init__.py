"""The Agent Client Protocol server, through which an editor controls a `Chat`."""
