from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from evenhand.core.io.chunks import ChunkedTable
    from evenhand.core.models.reconstruction.model import Reconstruction
    from evenhand.core.preprocessing.encoded_dataset import EncodedDataset


def reconstruct_table(
    table: pd.DataFrame | ChunkedTable,
    test_table: pd.DataFrame | None,
    validation: EncodedDataset,
    reconstruction: Reconstruction,
) -> pd.DataFrame:
    """Return the edited rows of `table`, then of `test_table`, in their own columns and units.

    `validation` only supplies the schema, as the smallest dataset that has it. Of a sampled table,
    only the preview is edited.
    """
    import pandas as pd

    from evenhand.core.scoring.outputs import reconstruct_tables

    table = table if isinstance(table, pd.DataFrame) else table.read_preview()
    tables = [table] if test_table is None else [table, test_table]
    return reconstruct_tables(reconstruction, validation.dataset.metadata.schema_, tables)
