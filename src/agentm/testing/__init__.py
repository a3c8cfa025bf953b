"""Test atoms with no key and no network."""

from agentm.testing.scripted import ScriptedModel, atom, call

__all__ = ["ScriptedModel", "atom", "call"]
