"""Serves editors over the Agent Client Protocol. It needs the `acp` extra."""
