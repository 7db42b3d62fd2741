"""Ultralytics' YOLO with its suppression, built from the package's own description and with no use of the network."""

import os
import tempfile

import torch
from torch import nn

_SETTINGS_FOLDER = tempfile.TemporaryDirectory()
os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": _SETTINGS_FOLDER.name}


class Yolo(nn.Module):
    def __init__(self, description, **options):
        super().__init__()
        from ultralytics.utils import SETTINGS

        SETTINGS.update(sync=False)
        from ultralytics.nn.tasks import DetectionModel, yaml_model_load
        from ultralytics.utils.nms import non_max_suppression

        config = yaml_model_load(description)
        config["scales"] = {config["scale"]: [0.33, 0.0625, 1024]} if "yolov" in description else config["scales"]
        self.network = DetectionModel(config, nc=3, verbose=False)
        self.suppress, self.options = non_max_suppression, options

    def forward(self, pictures):
        return self.suppress(self.network(pictures), **self.options)


def build(description, **options):
    """With the statistics of a batch in its norms, so that its scores have a spread."""
    torch.manual_seed(0)
    model = Yolo(description, **options).requires_grad_(False)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
        elif isinstance(layer, nn.Conv2d) and layer.bias is not None:
            nn.init.normal_(layer.weight, std=2 * layer.weight[0].numel() ** -0.5)
            nn.init.constant_(layer.bias, -1)
    model.network.train()(torch.rand(8, 3, 128, 128))
    return model.eval()
