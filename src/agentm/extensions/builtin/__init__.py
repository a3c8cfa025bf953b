"""The atoms that ship with agentm, one to a file."""
