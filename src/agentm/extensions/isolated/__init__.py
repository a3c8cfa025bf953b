"""A child session in a process of its own.

The child's loop, atoms and tools run in a worker, under a stand-in for the parent. The stand-in
holds no rule: it passes every gate, rewrite, notice, request, operation and log entry to the host.
"""
