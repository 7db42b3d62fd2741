"""Cuts a stack of layers down to the first of each kind, such as one with a sliding window and one without."""

import re
from typing import Any

MAIN_DEPTHS = ("num_hidden_layers", "num_layers", "n_layer", "n_layers", "depth")
# Fields that list some of the layers, and that count the leading layers of another kind.
_LISTS_LAYERS = r"_(indexes|indices|idxs|layer_ids|hook_ids)$|(?<!no_rope)_layers$|vision_feature_layer"
_COUNTS_LAYERS = r"first_k_dense|dense_layers|layer_start_index"
# These may be as long as the stack by chance.
_NOT_PER_LAYER = r"^(conv|tdnn)_|ratios|_out_"


def keep_each_kind_of_layer(fields: dict[str, Any]) -> bool:
    """Changes the fields of a configuration. False if it has no such stack."""
    depth_name = next((name for name in MAIN_DEPTHS if type(fields.get(name)) is int), None)
    if depth_name is None or not (depth := fields[depth_name]):
        return False
    lists = {name: x for name, x in fields.items() if isinstance(x, list | tuple)}
    subsets = {name: x for name, x in lists.items() if re.search(_LISTS_LAYERS, name) and are_ints(x)}
    taps = len(subsets.pop("_out_indices", None) or subsets.pop("backbone_out_indices", None) or ())
    others = {name: x for name, x in lists.items() if name not in subsets and not re.search(_NOT_PER_LAYER, name)}
    per_layer = {name: x for name, x in others.items() if len(x) == depth > 1}
    counts = {name: x for name, x in fields.items() if re.search(_COUNTS_LAYERS, name) and type(x) is int}

    def kind(layer: int) -> object:
        labels = [x[layer] for x in per_layer.values() if isinstance(x[layer], str) or x[layer] in (0, 1)]
        return labels, [layer in x for x in subsets.values()], layer < max(counts.values(), default=0)

    kinds = list(map(kind, range(depth)))
    firsts = [layer for layer in range(depth) if kinds.index(kinds[layer]) == layer]
    spare = [layer for layer in range(depth) if layer not in firsts]
    kept = sorted(firsts + spare[: max(taps - len(firsts), 0)])

    fields[depth_name] = len(kept)
    fields |= {name: type(x)(x[layer] for layer in kept) for name, x in per_layer.items()}
    fields |= {name: [new for new, old in enumerate(kept) if old in x] or [0] for name, x in subsets.items()}
    fields |= {name: sum(layer < x for layer in kept) for name, x in counts.items()}
    if spec := fields.get("_heterogeneity_spec"):
        own = dict(spec.per_layer_overrides)
        spec.per_layer_overrides.clear()
        spec.per_layer_overrides.update({new: own[old] for new, old in enumerate(kept) if old in own})
    _tap_the_last_layers(fields, taps, depth, len(kept))
    return True


def _tap_the_last_layers(fields: dict[str, Any], taps: int, old_depth: int, depth: int) -> None:
    """A backbone must give its head as many feature maps as before."""
    if "backbone_out_indices" in fields and taps:
        fields["backbone_out_indices"] = list(range(taps))
    if "_out_indices" in fields and len(fields["stage_names"]) == old_depth + 1:
        fields["stage_names"] = fields["stage_names"][: depth + 1]
        fields["_out_indices"] = list(range(depth + 1))[-taps:]
        fields["_out_features"] = fields["stage_names"][-taps:]


def are_ints(values: Any) -> bool:
    return bool(values) and all(type(x) is int for x in values)
