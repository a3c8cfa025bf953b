"""Where the shipped `scenarios` and `contrib` are: here in a wheel, at the top of a checkout."""

from pathlib import Path

_HERE = Path(__file__).parent
ROOT = _HERE if (_HERE / "scenarios").is_dir() else _HERE.parents[2]
__path__ = [str(ROOT)]
