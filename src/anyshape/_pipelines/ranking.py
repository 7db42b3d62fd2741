"""Scores passages for a query, as sentence-transformers' `CrossEncoder` does."""

from __future__ import annotations

import numpy as np

from anyshape._pipelines.bundle import Bundle
from anyshape._pipelines.inputs import checked_items, checked_text
from anyshape._pipelines.prompts import chosen_prompt
from anyshape._pipelines.text_model import TextModel


class Ranker:
    def __init__(self, bundle: Bundle) -> None:
        self.model = TextModel(bundle)
        self._settings = bundle.settings

    def rank(self, query: object, passages: object, prompt: object, prompt_name: object) -> np.ndarray:
        prefix = chosen_prompt(self._settings, prompt, prompt_name)
        first = prefix + checked_text(query, "query")
        items = checked_items(passages, "passages", "a list of strings")
        pairs = ((first, checked_text(passage, f"passages[{index}]")) for index, passage in enumerate(items))
        rows = self.model.rows(pairs, "passages[{}]", self.model.prompt_length(prefix))
        return rows[:, 0] if rows.shape[1] == 1 else rows


def open_job(bundle: Bundle) -> Ranker:
    return Ranker(bundle)
