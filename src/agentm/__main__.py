import sys

if not sys.flags.safe_path:
    del sys.path[0]  # the project, where a model's `difflib.py` would be imported as ours

from agentm.cli import main

main()
