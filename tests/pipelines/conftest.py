import pytest

from anyshape._cache import cache_folder


@pytest.fixture(scope="session", autouse=True)
def empty_cache(tmp_path_factory):
    """Every run compiles its own pipelines. The kernel library's objects stay cached."""
    folder, objects = tmp_path_factory.mktemp("cache"), cache_folder("objects")
    objects.mkdir(parents=True, exist_ok=True)
    (folder / "objects").symlink_to(objects.resolve())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ANYSHAPE_CACHE", str(folder))
        yield
