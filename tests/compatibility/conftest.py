from pathlib import Path

import pytest

from evenhand.core.persistence.directory import FORMAT_VERSION

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(params=range(1, FORMAT_VERSION + 1), ids="format_{}".format)
def release(request):
    """Return the directory that `fixtures/make_release.py` wrote for each format version."""
    return FIXTURES / f"format_{request.param}" / "release"
