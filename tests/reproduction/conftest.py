import pytest

from evenhand.core.parameters.reproduction import ReproductionParameters
from evenhand.hooks.configuration import load_parameters
from evenhand.reproduction.plan import STUDIES


@pytest.fixture(scope="session")
def studies():
    """Return a small synthetic study under every study's name, so that nothing is downloaded."""
    study = load_parameters("synthetic", {"source": {"synthetic": {"rows": 120}}})
    dropped_columns = [f"u_{kind}_{copy}" for kind in ("r", "yo") for copy in range(2, 26)]
    return dict.fromkeys(STUDIES, study.replace(data=study.data.replace(drop=dropped_columns)))


@pytest.fixture(scope="session")
def make_parameters():
    def make_parameters(directory, run, **overrides):
        sizes = {"test_rows": 200, "probe_rows": 100, "explained_rows": 200, "umap_rows": 0}
        defaults = {"seeds": 2, "workers": 1, "max_steps": 4, "beta_4": [1.0], **sizes}
        directories = {"output": str(directory), "docs": str(directory / "docs")}
        return ReproductionParameters(run=run, **directories | defaults | overrides)

    return make_parameters
