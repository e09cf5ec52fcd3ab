"""Paths of the configuration and the data that ship with Evenhand."""

from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parents[2]
# A wheel holds conf/ and data/ inside the package. A checkout holds them beside src/.
_ROOT = _PACKAGE_DIRECTORY if (_PACKAGE_DIRECTORY / "conf").is_dir() else Path(__file__).parents[4]

PACKAGED_CONF = _ROOT / "conf"
PACKAGED_DATA = _ROOT / "data" / "01_raw"
