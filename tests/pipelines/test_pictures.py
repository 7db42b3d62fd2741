"""`classify` on pictures, against transformers' pipeline and its image processors."""

import io
from contextlib import ExitStack

import numpy as np
import pytest
import torch
import transformers
from PIL import ExifTags, Image

import anyshape
from anyshape._compiler.frontends.hub import classifying
from anyshape._compiler.frontends.hub.checkpoint import Checkpoint
from anyshape._compiler.frontends.hub.pictures import read_processor
from anyshape._pipelines.pictures import prepared
from pipelines.folders import assert_same_labels, photo, saved


def processor_of(name, **settings):
    return getattr(transformers, f"{name}ImageProcessorPil")(**settings)


def resnet(folder, processor):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], layer_type="basic", num_labels=7)
    return saved(folder, transformers.ResNetForImageClassification, config, processor)


def reference(name):
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil", trust_remote_code=False)
    options = {"image_processor": processor, "device": "cpu", "trust_remote_code": False}
    return transformers.pipeline("image-classification", name, **options)


def files_of_every_kind(folder):
    see_through, turned = photo().convert("RGBA"), Image.Exif()
    see_through.putalpha(photo(50, 50).convert("L").resize(see_through.size))
    turned[ExifTags.Base.Orientation] = 6
    photo(300, 200).save(folder / "plain.jpg")
    photo().save(folder / "turned.jpg", exif=turned)
    photo().convert("CMYK").save(folder / "print.jpg")
    photo().convert("L").save(folder / "grey.png")
    photo().convert("1").save(folder / "bits.png")
    photo().convert("P").save(folder / "palette.gif", transparency=3)
    see_through.save(folder / "alpha.png")
    Image.fromarray(np.array(photo().convert("L"), np.uint16) * 2).save(folder / "deep.png")
    photo(1, 1).save(folder / "dot.bmp")
    photo(3, 200).save(folder / "strip.webp")
    return sorted(map(str, folder.iterdir()))


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    folder = resnet(tmp_path_factory.mktemp("resnet"), processor_of("ConvNext", size={"shortest_edge": 32}))
    return anyshape.pipeline(folder), reference(folder)


def test_files_of_every_kind(classifier, tmp_path):
    pipe, wanted = classifier
    paths = files_of_every_kind(tmp_path)
    options = {"top_k": 5, "function_to_apply": "none"}
    assert_same_labels(pipe.classify(paths, **options), wanted(paths, **options))
    assert_same_labels(pipe.classify(map(Image.open, paths)), [best for best, *_ in wanted(paths)])


def test_every_way_to_pass_a_picture(classifier, tmp_path):
    pipe, path, array = classifier[0], tmp_path / "é.png", np.array(photo())
    photo().save(path)
    opaque = np.array(photo().convert("RGBA"))
    with path.open("rb") as file:
        ways = [path, str(path), path.read_bytes(), file, array, array.transpose(2, 0, 1), opaque]
        assert [pipe.classify(way) for way in ways] == [pipe.classify(photo())] * len(ways)
    assert pipe.classify(np.stack([array, array])) == [pipe.classify(photo())] * 2
    grey = photo().convert("L")
    assert pipe.classify([np.array(grey), np.array(grey)[..., None]]) == [pipe.classify(grey)] * 2
    assert pipe.classify([]) == []


def half_a_file():
    file = io.BytesIO()
    photo().save(file, "png")
    return file.getvalue()[: file.tell() // 2]


@pytest.mark.parametrize(
    ("picture", "message"),
    [
        ("https://example.invalid/cat.jpg", "got a URL"),
        ("a sentence", "No such file"),
        (b"", "cannot read the picture"),
        (half_a_file(), "truncated"),
        (io.StringIO(), "mode 'rb'"),
        (np.zeros((8, 8, 3), np.float32), r"got float32\[8, 8, 3\], expected uint8"),
        (np.zeros((8, 8, 5), np.uint8), r"got uint8\[8, 8, 5\]"),
        (np.zeros((8, 8, 4), np.uint8), "transparent"),
        (Image.new("RGB", (0, 4)), "no pixels"),
        (Image.new("L", (1, 200_000)), "too thin"),
        (None, "got NoneType, expected a picture"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_pictures(classifier, picture, message):
    with pytest.raises(anyshape.InputError, match=rf"inputs\[1\]: .*{message}"):
        classifier[0].classify([photo(), picture])


def test_sizes_that_vary_and_flipped_channels(tmp_path):
    folder = resnet(tmp_path, processor_of("MobileViT", size={"shortest_edge": 24}, do_center_crop=False))
    pictures = [photo(), photo(20, 90), photo(24, 24)]
    assert_same_labels(anyshape.pipeline(folder).classify(pictures, top_k=5), reference(folder)(pictures))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in ["ViT", "Beit", "Bit", "CLIP", "DeiT", "Levit", "MobileNetV2", "MobileViT", "Siglip"]),
        ("ConvNext", {}),
        ("ConvNext", {"size": {"shortest_edge": 224}, "crop_pct": 0.95}),
        ("PoolFormer", {}),
        ("PoolFormer", {"size": {"height": 60, "width": 40}, "do_center_crop": False}),
        ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5, "resample": 0}),
        ("ViT", {"size": {"height": 30, "width": 50}, "do_rescale": False, "do_normalize": False, "resample": 1}),
        ("ViT", {"size": {"shortest_edge": 40, "longest_edge": 70}}),
        ("ViT", {"size": {"max_height": 40, "max_width": 70}}),
        ("Bit", {"do_resize": False, "crop_size": {"height": 51, "width": 80}}),
    ],
)
def test_processors_are_read_from_their_settings(name, settings):
    processor = processor_of(name, **settings)
    colours, steps = read_processor(processor)
    for picture in (photo(), photo(40, 41), photo(123, 457), photo(500, 375), photo(300, 40)):
        wanted = processor(picture, return_tensors="pt").pixel_values.float()
        torch.testing.assert_close(colours(torch.from_numpy(prepared(picture, steps, ""))), wanted)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("Perceiver", {}),
        ("TextNet", {"size": {"shortest_edge": 64}}),
        ("Siglip2", {}),
        ("ViT", {"do_pad": True, "pad_size": {"height": 256, "width": 256}}),
    ],
)
def test_a_processor_that_does_more_is_refused(name, settings):
    with pytest.raises(anyshape.CompileError, match=f"{name}ImageProcessorPil cannot go into a file"):
        read_processor(processor_of(name, **settings))


def test_a_tolerance_needs_pictures(tmp_path):
    with ExitStack() as scope:
        blueprint = classifying.blueprint(Checkpoint(resnet(tmp_path, processor_of("ViT"))), scope)
    with pytest.raises(anyshape.CompileError, match="samples="):
        blueprint.calls(None)
    assert [call[0].shape for call in blueprint.calls([photo()])["model"]] == [(1, 224, 224, 3)]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["microsoft/resnet-50", "google/vit-base-patch16-224"])
def test_real_models(name, tmp_path):
    paths = files_of_every_kind(tmp_path)
    assert_same_labels(anyshape.pipeline(name).classify(paths, top_k=5), reference(name)(paths))
