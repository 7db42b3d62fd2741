"""Texts to embeddings, as sentence-transformers gives them."""

from __future__ import annotations

import numpy as np

from anyshape._pipelines.bundle import Bundle
from anyshape._pipelines.inputs import checked_flag, checked_integer, checked_items, checked_text
from anyshape._pipelines.prompts import chosen_prompt
from anyshape._pipelines.text_model import TextModel

_LEAST_NORM = 1e-12  # as in torch.nn.functional.normalize


class Encoder:
    def __init__(self, bundle: Bundle) -> None:
        self.model = TextModel(bundle)
        self._settings = bundle.settings

    def encode(
        self, texts: object, prompt: object, prompt_name: object, normalize_embeddings: object, truncate_dim: object
    ) -> np.ndarray:
        prefix = chosen_prompt(self._settings, prompt, prompt_name)
        normalizes = checked_flag(normalize_embeddings, "normalize_embeddings")
        width = (
            self._settings["truncate_dim"] if truncate_dim is None else checked_integer(truncate_dim, "truncate_dim", 1)
        )
        is_single = isinstance(texts, str)
        name = "texts" if is_single else "texts[{}]"
        items = [texts] if is_single else checked_items(texts, "texts", "a string or a list of them")
        whole = (prefix + checked_text(text, name.format(index)) for index, text in enumerate(items))
        rows = np.ascontiguousarray(self.model.rows(whole, name, self.model.prompt_length(prefix))[:, :width])
        if normalizes:
            rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), _LEAST_NORM)
        return rows[0] if is_single else rows


def open_job(bundle: Bundle) -> Encoder:
    return Encoder(bundle)
