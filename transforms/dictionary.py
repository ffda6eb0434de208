"""The dictionary form of a transform, written once."""

import inspect
from collections.abc import Hashable, Mapping
from typing import Any, ClassVar, Self

from monai.config import KeysCollection
from monai.transforms import MapTransform, Randomizable

from sparsect.errors import unknown_name

Sample = dict[Hashable, Any]


class Keyed(MapTransform):
    """Applies an array transform to each of `keys`; other arguments go to that transform."""

    array_form: ClassVar[type]
    default_key: ClassVar[str] = "image"

    def __init__(self, keys: KeysCollection | None = None, allow_missing_keys: bool = False, **settings: Any) -> None:
        super().__init__(self.default_key if keys is None else keys, allow_missing_keys)
        forms = self.array_form, type(self), Keyed
        arguments = [item for form in forms for item in inspect.signature(form).parameters.values()]
        known = dict.fromkeys(
            item.name for item in arguments if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)
        )
        for name in settings.keys() - known.keys():
            raise unknown_name(f"setting of {type(self).__name__}", name, known)
        self.transform = self.array_form(**settings)

    def __call__(self, data: Mapping[Hashable, Any]) -> Sample:
        # Each key is worked out from the sample as it came, since several may share one geometry.
        given = dict(data)
        result = dict(given)
        for key in self.key_iterator(given):
            result.update(self.apply(key, given))
        return result

    def apply(self, key: Hashable, sample: Sample) -> Sample:
        """The entries that change."""
        return {key: self.transform(sample[key])}


class RandomKeyed(Keyed, Randomizable):
    def set_random_state(self, seed: int | None = None, state: Any = None) -> Self:
        self.transform.set_random_state(seed, state)
        return self
