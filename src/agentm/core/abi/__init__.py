"""The types that the kernel, atoms and clients share."""
