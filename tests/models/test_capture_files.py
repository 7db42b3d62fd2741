"""Which files are interpreted as the model's code."""

import pytest

from anyshape._compiler.frontends.torch.capture.files import is_model_code


@pytest.mark.parametrize("folder", ["numpy", "packaging", "project"])
def test_the_folder_around_an_environment_changes_nothing(folder):
    home = f"/srv/{folder}"
    packages = f"{home}/.venv/lib/python3.11/site-packages"
    assert is_model_code(f"{home}/model.py")
    assert is_model_code(f"{packages}/transformers/modeling_utils.py")
    assert not is_model_code(f"{packages}/numpy/lib/npyio.py")
    assert not is_model_code(f"{packages}/packaging/version.py")
