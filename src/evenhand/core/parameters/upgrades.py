"""The parameters that release 0.3.0 changed, with the upgrade step for each."""

REMOVED_DISENTANGLEMENT_PARAMETERS = {
    "track_targets": "the targets are always enforced; max_parity_gap=1 trains without a limit",
    "tracking_rate": "the multipliers are solved for, so they have no step size",
    "teachers": "step I is the teacher, and `folds` sets its number of networks",
    "tuning_share": "`distillation_steps` sets the length of step II",
    "stop_early": "`epochs` sets the length of step I",
}
# These took a list of weights to try.
SCALAR_DISENTANGLEMENT_PARAMETERS = ("lambda_3", "lambda_equal")


def find_upgrade_step(block_class_name: str, name: str, value: object) -> str | None:
    """Return what to do about `name=value`, if only an earlier release accepted it."""
    if block_class_name != "DisentanglementParameters":
        return None
    if name in REMOVED_DISENTANGLEMENT_PARAMETERS:
        return f"removed in 0.3.0. Delete it: {REMOVED_DISENTANGLEMENT_PARAMETERS[name]}"
    if name in SCALAR_DISENTANGLEMENT_PARAMETERS and isinstance(value, list | tuple):
        return (
            "a single number since 0.3.0. Replace the list by one of its weights, or delete it "
            "for the default"
        )
    return None
