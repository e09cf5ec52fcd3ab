"""The specification of a job's dataset, which is loaded only if the job is selected."""

import json
from dataclasses import dataclass
from functools import cached_property

from evenhand.core.data.assembly import build_dataset
from evenhand.core.data.dataset import Dataset
from evenhand.core.data.roles import Roles
from evenhand.core.data.splitting import assign_splits
from evenhand.core.parameters.run import RunParameters
from evenhand.core.studies.loading import load_study


@dataclass(frozen=True, eq=False)
class DatasetSpec:
    """A study and a seed. `bias` and `test_rows` affect only the synthetic study."""

    study: RunParameters
    seed: int
    bias: float
    test_rows: int

    @cached_property
    def dataset(self) -> Dataset:
        """The loaded dataset. As in both papers, the sensitive column is a feature."""
        source, data = self.study.source, self.study.data.replace(include_sensitive=True)
        tables = load_study(
            str(source.study),
            self.seed,
            bias=self.bias,
            rows=source.synthetic.rows,
            test_rows=self.test_rows,
        )
        roles = Roles.from_table(*tables, data)
        return build_dataset(roles, assign_splits(roles, self.study.split, self.seed), self.seed)

    def to_json(self) -> str:
        """Serialise the non-default values, so that a new parameter does not change the digest."""
        # `data.keep` only restores the protected columns that both papers use.
        study_json = self.study.model_dump_json(
            include={"source", "data", "split"}, exclude={"data": {"keep"}}, exclude_defaults=True
        )
        return json.dumps([study_json, self.seed, self.bias, self.test_rows])
