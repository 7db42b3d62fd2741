"""Labels texts or pictures, as transformers' pipelines for classification do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from anyshape._errors import InputError
from anyshape._pipelines.bundle import Bundle
from anyshape._pipelines.inputs import checked_flag, checked_integer, checked_items


def _softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max())
    return powers / powers.sum()


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-logits))


_FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {"softmax": _softmax, "sigmoid": _sigmoid, "none": np.array}


class Classifier:
    """`model` is a `TextPairModel` or a `PictureModel`."""

    def __init__(self, bundle: Bundle, model: Any) -> None:
        self.model = model
        self._settings = bundle.settings

    def classify(self, inputs: object, top_k: object, function_to_apply: object, truncation: object) -> Any:
        count = 1 if top_k is ... else None if top_k is None else checked_integer(top_k, "top_k", 1)
        function = self._function(function_to_apply)
        is_single = self.model.is_single(inputs)
        items = [inputs] if is_single else checked_items(inputs, "inputs", f"{self.model.expected}, or a list of them")
        name = "inputs" if is_single else "inputs[{}]"
        rows = self.model.logits(items, name, checked_flag(truncation, "truncation"))
        ranked = (self._best(function(logits), count) for logits in rows)
        results = [best[0] if top_k is ... else best for best in ranked]
        return results[0] if is_single else results

    def _function(self, name: object) -> Callable[[np.ndarray], np.ndarray]:
        key = self._settings["function"] if name is None else str(name).lower()
        if key not in _FUNCTIONS:
            raise InputError(f"function_to_apply: got {name!r:.80}, expected one of {', '.join(map(repr, _FUNCTIONS))}")
        return _FUNCTIONS[key]

    def _best(self, scores: np.ndarray, count: int | None) -> list[dict[str, Any]]:
        order = np.argsort(-scores, kind="stable")[:count]
        return [{"label": self._settings["labels"][index], "score": float(scores[index])} for index in order]


def open_job(bundle: Bundle) -> Classifier:
    """A file needs Pillow or tokenizers, and not both."""
    if "pictures" in bundle.settings:
        from anyshape._pipelines.pictures import PictureModel

        return Classifier(bundle, PictureModel(bundle))
    from anyshape._pipelines.text_pairs import TextPairModel

    return Classifier(bundle, TextPairModel(bundle))
