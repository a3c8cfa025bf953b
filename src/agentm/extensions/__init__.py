"""Finding, checking and ordering atoms."""
