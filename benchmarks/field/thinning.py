"""Makes a model shallow where its library has no setting for that."""

from torch import nn


def thin(model: nn.Module, containers: tuple[type, ...] = (nn.Sequential,)) -> nn.Module:
    """Of the blocks in a container that are alike but for their weights, keeps the first."""
    for child in model.children():
        thin(child, containers)
    if isinstance(model, containers):
        kinds = [_kind(block) for block in model]
        for place in reversed(range(len(kinds))):
            if kinds[place] in kinds[:place] and len(list(model[place].parameters())) > 2:
                del model[place]
    return model


def _kind(block: nn.Module) -> list[object]:
    """Classes, shapes of weights, and whole-number settings such as a stride or a window's shift."""
    return [
        (
            type(module),
            [parameter.shape for parameter in module.parameters(recurse=False)],
            {name: repr(value) for name, value in vars(module).items() if isinstance(value, int | tuple | list)},
        )
        for module in block.modules()
        if list(module.parameters()) or hasattr(module, "kernel_size")
    ]
