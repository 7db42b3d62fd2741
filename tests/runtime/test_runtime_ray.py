import importlib.util
import runpy
import sys
import tempfile

import numpy as np
import pytest

from anyshape._cache import cache_folder
from runtime.native import ROOT, execute
from runtime.samples import assert_close, eager

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs ray[data]")]


def test_the_ray_data_example_on_a_local_cluster(tmp_path):
    import pyarrow.parquet

    # Even with usage stats off, Ray asks the cloud providers' metadata services unless this file names a provider.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with tempfile.TemporaryDirectory() as short_path:  # for Ray's sockets
        loopback_only = {
            "HOME": str(tmp_path),
            "ANYSHAPE_CACHE": str(cache_folder("")),
            "RAY_ADDRESS": "local",
            "RAY_TMPDIR": short_path,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps Ray on 127.0.0.1
            "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": str(256 << 20),
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        execute(sys.executable, ROOT / "examples/ray_data.py", tmp_path / "scores", env=loopback_only)

    table = pyarrow.parquet.read_table(tmp_path / "scores")
    features, scores = (np.float32(table[name].to_pylist()) for name in ("features", "scores"))
    assert len(np.unique(features, axis=0)) == len(features) == 10_000
    assert_close(scores, eager(runpy.run_path(ROOT / "examples/ray_data.py")["make_model"](), features))
