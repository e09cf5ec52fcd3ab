"""Evenhand's additions to a Kedro session: parameter validation, lineage and publication."""
