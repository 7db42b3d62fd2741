"""Makes a model's inputs from the names of its `forward`'s parameters. Each kind of input adds arguments and sizes."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import PreTrainedConfig, PreTrainedModel

from benchmarks.field.libraries.transformers.shrinking import WIDTH, parts
from benchmarks.field.subject import (
    LENGTHS,
    WORDS,
    Spec,
    from_specs,
    padding_mask,
    pictures,
    resolutions,
    sizes_in,
    words,
)

Arguments = dict[str, Any]
TARGET_LENGTHS = (4, 7, 2)
FRAMES = (64, 101, 48, 96, 128)
SAMPLES = (4000, 6437, 3200, 7680, 3840)


@dataclass(frozen=True)
class Kind:
    """`make` takes the batch, and a value for each of the `sizes`. `finish` may change the arguments made so far."""

    make: Callable[..., Arguments]
    sizes: dict[str, Sequence[Any]]
    finish: Callable[[Arguments], Arguments] = dict


def parameters(function: Callable) -> list[str]:
    return list(inspect.signature(function).parameters)


def setting(config: PreTrainedConfig, *names: str, default: Any = None) -> Any:
    """The first of these fields that the configuration or a part of it has."""
    found = (getattr(part, name, None) for name in names for part in parts(config))
    return next((value for value in found if value is not None), default)


def shaped(**specs: Spec) -> Callable[[PreTrainedModel], Kind]:
    """For inputs that only need their dims: see `Spec`."""
    sizes = {"length": LENGTHS, "target": TARGET_LENGTHS, "frames": FRAMES, "samples": SAMPLES, "count": (3, 6, 4)}

    def make(batch: int, **sizes: int) -> Arguments:
        return from_specs(specs, sizes | {"batch": batch})

    return lambda model: Kind(make, {name: sizes[name] for name in sizes if name in sizes_in(specs)})


def text(model: PreTrainedModel) -> Kind:
    vocabulary = min(setting(model.config, "vocab_size", default=WORDS.stop), WORDS.stop)

    def make(batch: int, length: int) -> Arguments:
        ids = words(batch, length) % vocabulary
        return {"input_ids": ids, "attention_mask": padding_mask(batch, length)}

    return Kind(make, {"length": LENGTHS})


def targets(model: PreTrainedModel) -> Kind:
    return Kind(lambda batch, target: {"decoder_input_ids": words(batch, target)}, {"target": TARGET_LENGTHS})


def boxes(model: PreTrainedModel) -> Kind:
    def make(batch: int, length: int) -> Arguments:
        corners = torch.randint(100, (batch, length, 2))
        return {"bbox": torch.cat([corners, corners + torch.randint(100, (batch, length, 2))], -1)}

    return Kind(make, {"length": LENGTHS})


def vision_config(config: PreTrainedConfig) -> PreTrainedConfig:
    return getattr(config, "vision_config", None) or config


def pair(value: Any) -> tuple[int, int]:
    return (value[-2], value[-1]) if isinstance(value, list | tuple) else (value, value)


def images(model: PreTrainedModel, name: str = "pixel_values", lead: tuple[int, ...] = ()) -> Kind:
    """Whole pictures. `lead` are dims after the batch, such as frames or tiles."""
    config = vision_config(model.config)
    channels = setting(config, "num_channels", default=3)
    height, width = pair(setting(config, "image_size", default=64))
    patch = setting(config, "patch_size")

    def make(batch: int, resolution: tuple[int, int]) -> Arguments:
        mask = padding_mask(batch, resolution[1])[:, None] * padding_mask(batch, resolution[0])[:, :, None]
        return {
            name: pictures(batch, *lead, channels, *resolution),
            "pixel_mask": mask,
            "interpolate_pos_encoding": True,
        }

    step = 2 * patch if type(patch) is int and patch > 8 else 32
    return Kind(make, {"resolution": resolutions(height, width, step)})


def sized_images(model: PreTrainedModel) -> Kind:
    plain = images(model)

    def make(batch: int, resolution: tuple[int, int]) -> Arguments:
        return plain.make(batch, resolution) | {"image_sizes": torch.tensor([resolution] * batch)}

    return Kind(make, plain.sizes)


def cut_images(model: PreTrainedModel) -> Kind:
    """A picture of any size, as an overview and the two tiles that `image_grid_pinpoints` then asks for."""
    side = model.config.vision_config.image_size
    model.config.image_grid_pinpoints = [[side, 2 * side], [2 * side, side]]

    def make(batch: int, original: tuple[int, int]) -> Arguments:
        return {"pixel_values": pictures(batch, 3, 3, side, side), "image_sizes": torch.tensor([original] * batch)}

    return Kind(make, {"original": [(40, 100), (130, 35), (50, 70)]})


def tiles(model: PreTrainedModel) -> Kind:
    return images(model, lead=(2,))


def clips(model: PreTrainedModel) -> Kind:
    name = "pixel_values" if "pixel_values" in parameters(model.forward) else "pixel_values_videos"
    return images(model, name, (setting(model.config, "num_frames", default=2),))


def patches(model: PreTrainedModel, flat: bool = True) -> Kind:
    """The patches of all pictures in one row, with each picture's grid."""
    config = vision_config(model.config)
    patch = pair(setting(config, "patch_size"))
    depth = setting(config, "temporal_patch_size", "patch_temporal", default=1)

    def make(batch: int, grid: tuple[int, int]) -> Arguments:
        count = batch * grid[0] * grid[1]
        return {
            "pixel_values": torch.randn(count, 3 * depth * patch[0] * patch[1])
            if flat
            else torch.randn(count, 3, *patch),
            "image_grid_thw": torch.tensor([(1, *grid)] * batch),
            "image_grid_hw": torch.tensor([grid] * batch),
            "image_merge_sizes": torch.full((batch,), 2),
        }

    return Kind(make, {"grid": [(4, 4), (6, 10), (8, 2), (8, 12), (12, 4)]})


def padded_patches(model: PreTrainedModel) -> Kind:
    """A row of patches for each picture, with three of padding."""
    patch = setting(vision_config(model.config), "model_patch_size", "patch_size")

    def make(batch: int, grid: tuple[int, int]) -> Arguments:
        count = grid[0] * grid[1]
        places = torch.cartesian_prod(torch.arange(grid[0]), torch.arange(grid[1])).flip(-1)
        return {
            "pixel_values": torch.rand(batch, count + 9, 3 * patch * patch),
            "pixel_attention_mask": (torch.arange(count + 9) < count).long().repeat(batch, 1),
            "spatial_shapes": torch.tensor([grid] * batch),
            "image_position_ids": torch.cat([places, torch.full((9, 2), -1)]).repeat(batch, 1, 1),
        }

    return Kind(make, {"grid": [(6, 6), (6, 12), (18, 6)]})


def spectrograms(model: PreTrainedModel, time_last: bool = False) -> Kind:
    names = ("feature_projection_input_dim", "input_feat_per_channel", "input_feat_size", "num_mel_bins", "input_dim")
    bins = setting(model.config, *names, "feature_size", default=80)
    fixed = setting(model.config, "max_source_positions", default=0)

    def make(batch: int, frames: int) -> Arguments:
        features, mask = torch.randn(batch, frames, bins), padding_mask(batch, frames)
        masks = dict.fromkeys(("attention_mask", "input_features_mask", "feature_attention_mask"), mask)
        return {"input_features": features.mT.contiguous() if time_last else features, **masks}

    return Kind(make, {"frames": (2 * fixed, *FRAMES[1:]) if time_last and fixed else FRAMES})


def waves(model: PreTrainedModel, lead: tuple[int, ...] = ()) -> Kind:
    def make(batch: int, samples: int) -> Arguments:
        mask = padding_mask(batch, samples)
        return {"input_values": torch.randn(batch, *lead, samples), "attention_mask": mask, "padding_mask": mask}

    return Kind(make, {"samples": SAMPLES})


def amended(finish: Callable[[PreTrainedConfig, Arguments], Arguments]) -> Callable[[PreTrainedModel], Kind]:
    """Adds or replaces arguments, given those before."""
    return lambda model: Kind(lambda batch: {}, {}, lambda made: made | finish(model.config, made))


def texts(model: PreTrainedModel) -> Iterator[Kind]:
    names = parameters(model.forward)
    if "input_ids" in names:
        yield text(model)
    if "decoder_input_ids" in names and (model.config.is_encoder_decoder or "input_ids" not in names):
        yield targets(model)
    if "bbox" in names:
        yield boxes(model)


def media(model: PreTrainedModel) -> Iterator[Kind]:
    """The layouts that this model's pictures or sound may have, the likeliest first."""
    names = parameters(model.forward)
    if "image_grid_thw" in names or "image_grid_hw" in names:
        yield from (patches(model), patches(model, flat=False))
    elif "spatial_shapes" in names or "image_position_ids" in names:
        yield padded_patches(model)
    elif hasattr(model.config, "image_grid_pinpoints"):
        yield cut_images(model)
    elif "pixel_values" in names:
        yield from (images(model), sized_images(model))
        yield clips(model) if setting(model.config, "num_frames") else tiles(model)
    elif "pixel_values_videos" in names:
        yield clips(model)
    elif "input_values" in names:
        yield from (waves(model), waves(model, (1,)))
    elif "input_features" in names:
        yield from (spectrograms(model), spectrograms(model, time_last=True))


def with_placeholders(model: PreTrainedModel, arguments: Arguments) -> Arguments:
    """Puts a token in each text for each feature that the model makes of its picture or sound."""
    medium = "image" if any("pixel" in name for name in arguments) else "audio"
    token = setting(model.config, f"{medium}_token_id", f"{medium}_token_index", f"{medium}_patch_id")
    encode = getattr(model.base_model, f"get_{medium}_features", None) or getattr(model, f"get_{medium}_features", None)
    has_medium = medium == "image" or arguments.keys() & {"input_features", "input_values"}
    if token is None or encode is None or "input_ids" not in arguments or not has_medium:
        return arguments
    if (arguments["input_ids"] == token).any():  # an override has put them in
        return arguments
    given = {name: arguments[name] for name in parameters(encode) if name in arguments}
    features = encode(**given, return_dict=True)
    if isinstance(features, dict) and "deepstack_features" in features and "pooler_output" not in features:
        features = features.deepstack_features[0][1]
    elif not torch.is_tensor(features):
        features = features.get("pooler_output", features.get("last_hidden_state"))
    numbers = features.numel() if torch.is_tensor(features) else sum(x.numel() for x in features)
    count = numbers // WIDTH // len(arguments["input_ids"])
    return inserted(arguments, [token] * count)


def inserted(arguments: Arguments, tokens: list[int]) -> Arguments:
    """The arguments with these tokens after the second word of each text."""
    ids = arguments["input_ids"]
    ids = torch.cat([ids[:, :2], torch.tensor([tokens] * len(ids)), ids[:, 2:]], 1)
    is_inserted = (ids == tokens[len(tokens) // 2]).long()
    return arguments | {"input_ids": ids, "attention_mask": padding_mask(*ids.shape), "mm_token_type_ids": is_inserted}
