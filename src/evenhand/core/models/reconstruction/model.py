"""A fitted reconstruction: the frozen model f, and an autoencoder for each method."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from evenhand.core.columns.arrays import Features
from evenhand.core.exceptions import InputError
from evenhand.core.models.ensemble import EnsembleModel
from evenhand.core.models.reconstruction.continuous import ContinuousDecoder
from evenhand.core.models.reconstruction.edit_applier import EditApplier
from evenhand.core.parameters.reconstruction import METHODS, Method, Recipe, get_delivered_method
from evenhand.core.preprocessing.encoder import EncodedFeatures, Encoder
from evenhand.core.utils.bundle import Bundle
from evenhand.core.utils.text import format_value_list

Autoencoder = EditApplier | ContinuousDecoder


@dataclass(frozen=True)
class Reconstruction:
    """A map from a row to its reconstruction, independent of labels, groups and other rows."""

    own_classifier: EnsembleModel | None  # None if f is the user's model, which is not stored
    autoencoders: Mapping[Method, Autoencoder]
    recipe: Recipe = "default"
    # The detected rules by column: the column that it follows, or None if it is never edited.
    dependencies: dict[str, str | None] = field(default_factory=dict)

    @property
    def classifier(self) -> EnsembleModel:
        if self.own_classifier is None:
            raise ValueError("the reconstruction was fitted for a user's model, and has no f")
        return self.own_classifier

    @property
    def encoder(self) -> Encoder:
        return self.autoencoders["baseline"].network.encoder

    @property
    def is_continuous(self) -> bool:
        """Whether the autoencoders are those of the `published` recipe."""
        return isinstance(self.autoencoders["baseline"], ContinuousDecoder)

    def with_recipe(self, recipe: Recipe) -> Self:
        """Return the model that delivers `recipe`: the one that it was trained with, or Eq. 9."""
        if recipe not in ("baseline", "published" if self.is_continuous else "default"):
            raise InputError(
                f"This model was not trained with the recipe {recipe!r}. Train it again with "
                f"reconstruction.recipe={recipe} (`evenhand run --reconstruction-recipe {recipe}`)."
            )
        return replace(self, recipe=recipe)

    def reconstruct(self, features: Features, method: Method | None = None) -> Features:
        """Return X̂. Values that are not edited are identical to those in `features`."""
        return self.get_autoencoder(method).reconstruct(features)

    def reconstruct_encoded(
        self, encoded: EncodedFeatures, method: Method | None = None
    ) -> EncodedFeatures:
        """Return the encoding of X̂."""
        return self.get_autoencoder(method).reconstruct_encoded(encoded)

    def get_autoencoder(self, method: Method | None = None) -> Autoencoder:
        """Return the autoencoder of `method`, by default the one that `recipe` delivers."""
        method = method or get_delivered_method(self.recipe)
        if method not in self.autoencoders:
            raise InputError(
                f"There is no method {method!r}. Use one of {format_value_list(METHODS)}."
            )
        return self.autoencoders[method]

    def to_bundle(self) -> Bundle:
        children: dict[str, Bundle] = {m: self.autoencoders[m].to_bundle() for m in METHODS}
        if self.own_classifier is None:
            children["encoder"] = self.encoder.to_bundle()
        else:
            children["classifier"] = self.own_classifier.to_bundle()
        return Bundle.nest(children, recipe=self.recipe, dependencies=self.dependencies)

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Self:
        if "classifier" in bundle.meta:
            classifier = EnsembleModel.from_bundle(bundle.get_child("classifier"))
            encoder = classifier.encoder
        else:
            classifier, encoder = None, Encoder.from_bundle(bundle.get_child("encoder"))
        recipe = bundle.meta.get("recipe", "default")  # Formats 1 to 3 have neither key.
        dependencies = bundle.meta.get("dependencies", {})
        kind = ContinuousDecoder if "limits" in bundle.meta["baseline"] else EditApplier
        autoencoders = {m: kind.from_bundle(bundle.get_child(m), encoder) for m in METHODS}
        return cls(classifier, autoencoders, recipe, dependencies)
