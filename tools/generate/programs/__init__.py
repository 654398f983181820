"""Seeded programs with views, overlaps, writes and aliased outputs, for differential tests.

python -m tools.generate.programs --count 10000
"""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
sys.path.append(str(ROOT / "tools" / "python"))
