"""An audit of an agent's reasoning. The atom is `llmharness.adapters.agentm`."""
