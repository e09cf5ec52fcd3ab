import numpy as np
import pytest

from evenhand.core.models.members import MemberConfig
from evenhand.core.nn.network import predict_in_batches
from evenhand.core.parameters.disentanglement import PUBLISHED, TrainerParameters
from evenhand.core.training.auxiliary import train_attribute_network
from evenhand.core.training.disentanglement.trainer import train_ensemble

SHORT_SCHEDULE = TrainerParameters(max_steps=12, learning_rate=0.005)
ALL_TERMS = MemberConfig(seed=1, lambda_rec=0.1, lambda_1=0.1, lambda_2=0.1)


@pytest.fixture(scope="module")
def train_and_predict(make_study):
    """Return a function that trains `members` and returns their logits on the test rows."""
    encoder, train, validation, test = make_study(2000)

    def compute_logits(members, parameters=SHORT_SCHEDULE):
        attribute_network = train_attribute_network(encoder, train, validation, parameters, [0])
        network = train_ensemble(attribute_network, train, members, parameters, seed=0)
        return predict_in_batches(network, test.encoded)[..., 0]

    return compute_logits


def test_each_loss_weight_changes_logits(train_and_predict):
    names = ["lambda_rec", "lambda_1", "lambda_2", "lambda_3"]
    updates = [{}, *({name: 3.0} for name in names)]
    reference, duplicate, *changed = train_and_predict(
        [ALL_TERMS, *(ALL_TERMS.model_copy(update=update) for update in updates)]
    )
    np.testing.assert_allclose(duplicate, reference, atol=1e-4)
    assert np.abs(changed - reference).max(1).min() > 5e-3


@pytest.mark.parametrize("local_form", ["share", "norm"])
def test_neighbour_count_changes_logits(train_and_predict, local_form):
    members = [MemberConfig(seed=1, lambda_2=1.0)]
    with_two, with_eight = (
        train_and_predict(members, SHORT_SCHEDULE.replace(local_form=local_form, neighbours=count))
        for count in (2, 8)
    )
    assert np.abs(with_two - with_eight).max() > 5e-3


@pytest.mark.parametrize(
    "parameters", [SHORT_SCHEDULE, TrainerParameters(**PUBLISHED | {"max_steps": 6})]
)
def test_member_is_independent_of_other_members(train_and_predict, parameters):
    extreme = MemberConfig(seed=2, lambda_1=50, lambda_2=9)
    (alone,) = train_and_predict([ALL_TERMS], parameters)
    other, in_ensemble, _ = train_and_predict(
        [extreme, ALL_TERMS, MemberConfig(seed=3)], parameters
    )
    np.testing.assert_allclose(in_ensemble, alone, atol=1e-4)
    assert np.abs(other - alone).max() > 0.01
