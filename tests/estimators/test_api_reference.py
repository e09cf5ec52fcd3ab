"""The docstrings of the public API, and the page that docs/api.py generates from them."""

import doctest
import inspect
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
API = SimpleNamespace(**runpy.run_path(str(DOCS_DIRECTORY / "api.py")))

for_each_public_object = pytest.mark.parametrize(
    "public_object", API.PUBLIC_OBJECTS, ids=lambda public_object: public_object.__name__
)


def list_documented(public_object):
    """Return `public_object`, then its public methods."""
    members = [member for _, member in API.list_members(public_object)]
    return [public_object, *filter(callable, members)]


def test_api_page_is_current():
    page = (DOCS_DIRECTORY / "api.md").read_text(encoding="utf-8")
    assert page == "\n\n".join(API.format_page()) + "\n", "run `make docs`"


@for_each_public_object
@pytest.mark.filterwarnings("ignore::evenhand.EvenhandWarning")
def test_docstring_examples_run(public_object, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner, namespace = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS, verbose=False), {}
    for documented in list_documented(public_object):
        name = documented.__qualname__
        test = doctest.DocTestParser().get_doctest(documented.__doc__, namespace, name, None, 0)
        assert test.examples, f"{name} has no example"
        assert not runner.run(test, clear_globs=False).failed
        namespace = test.globs


@for_each_public_object
def test_docstrings_list_every_parameter_with_its_default(public_object):
    for documented in list_documented(public_object):
        if inspect.isclass(documented) and not hasattr(documented, "fit"):
            continue
        fields = API.FIELD.findall(API.parse_docstring(documented)[1].get("Parameters", ""))
        type_by_name = {name.lstrip("*"): type_name for name, type_name, _ in fields}
        parameters = dict(inspect.signature(documented).parameters)
        parameters.pop("self", None)
        assert list(type_by_name) == list(parameters), documented
        for name, parameter in parameters.items():
            # `sensitive_features` is required; its default only allows a helpful error message.
            if parameter.default is not parameter.empty and name != "sensitive_features":
                expected = f"default={parameter.default!r}".replace("'", '"')
                assert type_by_name[name].endswith(expected), (documented, name)
