"""Tools for people who write atoms and scenarios. None of them calls a model."""
