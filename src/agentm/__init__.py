"""A substrate for LLM agents: a small kernel, one-file atoms and YAML scenarios."""

__version__ = "0.1.0"
