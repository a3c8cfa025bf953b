"""The kernel: its types (abi), its sequence (runtime) and helpers for atoms (lib)."""
