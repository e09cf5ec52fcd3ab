"""The three transformers, and how all four estimators work with scikit-learn's tools."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from evenhand import FairClassifier, FairRepresentation, Reconstructor, TableEncoder
from evenhand.core.persistence.directory import save_model

pytestmark = pytest.mark.filterwarnings("ignore::evenhand.EvenhandWarning")


def test_estimators_and_nodes_give_the_same_models(
    model_builder, loans, fitted_estimators, new_rows, tmp_path
):
    save_model(
        model_builder.train_model(loans.table, model_builder.make_loans(200, seed=4)), tmp_path
    )
    classifier = FairClassifier.load(tmp_path)
    assert classifier.frontier_.equals(fitted_estimators["classifier"].frontier_)
    assert np.array_equal(
        classifier.predict_proba(new_rows), fitted_estimators["classifier"].predict_proba(new_rows)
    )
    representation = FairRepresentation.load(tmp_path)
    assert representation.certified_gap_ == fitted_estimators["representation"].certified_gap_
    assert np.array_equal(
        representation.transform(new_rows), fitted_estimators["representation"].transform(new_rows)
    )
    reconstructed = Reconstructor.load(tmp_path).transform(new_rows)
    assert reconstructed.equals(fitted_estimators["reconstructor"].transform(new_rows))
    assert not reconstructed.equals(new_rows)


def test_cells_bounds_output_count_and_gap(fitted_estimators, model_builder):
    table = model_builder.make_loans(5000, seed=3)
    cells = np.unique(
        fitted_estimators["representation"].transform(table), axis=0, return_inverse=True
    )[1]
    frequencies = pd.crosstab(cells, table["sex"], normalize="columns")
    assert 2 <= len(frequencies) <= 8
    variation = (frequencies["male"] - frequencies["female"]).abs().sum() / 2
    assert variation < fitted_estimators["representation"].certified_gap_ < 1


def test_representation_fits_without_labels(loans):
    model = FairRepresentation(representation={"max_steps": 5, "lambda_1": 1.0, "resolution": 0})
    latents = model.fit_transform(loans.X, sensitive_features=loans.sex)
    assert np.array_equal(latents, model.transform(loans.X))
    assert len(np.unique(latents, axis=0)) == len(loans.X)
    assert model.certified_gap_ is None


def test_reconstructor_preserves_layout_and_obeys_rules(fitted_estimators, loans):
    rows = loans.table[loans.table.columns[::-1]].set_index(loans.table["id"].rename(None))
    original = rows.copy()
    reconstructed = fitted_estimators["reconstructor"].transform(rows)
    assert rows.equals(original)
    assert reconstructed.index.equals(rows.index) and reconstructed.dtypes.equals(rows.dtypes)
    fixed = ["id", "opened", "sex", "outcome"]
    assert reconstructed[fixed].equals(rows[fixed]) and (reconstructed["age"] >= rows["age"]).all()
    assert not reconstructed.equals(rows)
    assert fitted_estimators["reconstructor"].classifier_.score(reconstructed, loans.y) > 0.7


def test_table_encoder_round_trips_numbers_text_dates_and_missing_values(loans):
    table = loans.X.drop(columns="id").assign(constant=7, opened=loans.X["opened"].dt.as_unit("us"))
    table.index += 10
    encoder = TableEncoder().set_output(transform="pandas")
    encoded = encoder.fit_transform(table)
    assert encoded["job=nurse"].equals((table["job"] == "nurse").astype(float))
    pd.testing.assert_frame_equal(encoder.inverse_transform(encoded), table, rtol=1e-9)


def test_table_encoder_adds_bins_only_for_binary_y(loans):
    X = loans.X[["income"]]
    unsupervised = TableEncoder().fit_transform(X)
    assert np.array_equal(TableEncoder().fit_transform(X, loans.X["age"]), unsupervised)
    assert TableEncoder().fit_transform(X, loans.y).shape[1] > unsupervised.shape[1]


def test_pandas_output_labels_are_independent_of_column_order(estimator, new_rows):
    rows = new_rows.set_axis(new_rows.index * 3)
    expected = pd.DataFrame(
        estimator.transform(rows), rows.index, estimator.get_feature_names_out()
    )
    pandas_estimator = copy.copy(estimator).set_output(transform="pandas")
    pd.testing.assert_frame_equal(pandas_estimator.transform(rows[rows.columns[::-1]]), expected)


def test_pickle_keeps_fitted_state_and_clone_drops_it(estimator, new_rows):
    expected = pd.DataFrame(estimator.transform(new_rows))
    assert pd.DataFrame(pickle.loads(pickle.dumps(estimator)).transform(new_rows)).equals(expected)
    assert clone(estimator).get_params() == estimator.get_params()
    with pytest.raises(NotFittedError):
        clone(estimator).transform(new_rows)


def test_transform_accepts_empty_table(estimator, new_rows):
    width = len(estimator.get_feature_names_out())
    assert estimator.transform(new_rows.head(0)).shape == (0, width)


@pytest.mark.parametrize("routed", [True, False])
def test_grid_search_routes_groups_through_pipeline(loans, make_classifier, routed):
    pipeline = make_pipeline(TableEncoder(), make_classifier())
    grid = {"fairclassifier__max_parity_gap": [0.05, 1.0]}
    name = "sensitive_features" if routed else "fairclassifier__sensitive_features"
    X = loans.X[["job", "income", "hours"]]
    with sklearn.config_context(enable_metadata_routing=routed):
        search = GridSearchCV(pipeline, grid, cv=2, error_score="raise")
        search.fit(X, loans.y, **{name: loans.sex})
    groups = search.best_estimator_[-1].metrics_["model"]["groups"]
    assert [group["group"] for group in groups] == [{"sex": "female"}, {"sex": "male"}]
    assert set(search.predict(X)) == {"repaid", "defaulted"}


def test_transformers_work_as_pipeline_steps(fitted_estimators, loans):
    steps = [clone(fitted_estimators[name]) for name in ("reconstructor", "representation")]
    # After the fixture's few steps, whether z predicts the label depends on the seed.
    steps[1].representation["max_steps"] = 200
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(*steps, LogisticRegression())
        pipeline.fit(loans.X, loans.y, sensitive_features=loans.sex)
    assert pipeline.score(loans.X, loans.y) > 0.65


def test_reconstructor_requests_sample_weight_by_default():
    with sklearn.config_context(enable_metadata_routing=True):
        routing = Reconstructor().get_metadata_routing()
    names = {"sensitive_features", "entity_ids", "sample_weight"}
    assert routing.consumes("fit", names) == names


def test_random_state_determines_model_and_preserves_global_generators(loans, make_classifier):
    before = np.random.get_state()[1:3], torch.get_rng_state()
    first, repeated, other, unseeded = (
        make_classifier(random_state=seed)
        .fit(loans.X, loans.y, sensitive_features=loans.sex)
        .frontier_
        for seed in (1, np.int64(1), 2, None)
    )
    assert first.equals(repeated) and not first.equals(other) and not first.equals(unseeded)
    np.testing.assert_equal(np.random.get_state()[1:3], before[0])
    assert torch.equal(torch.get_rng_state(), before[1])


def test_package_import_loads_no_numerical_library():
    script = "import sys, evenhand; assert 'load' in dir(evenhand); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "pandas", "sklearn", "torch"} & set(modules)
