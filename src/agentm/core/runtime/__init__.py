"""The one part that cannot be replaced. Atoms may not import it."""
