"""The private parts of PyTorch and Triton that graphopt replaces are still there."""

import pytest

from graphopt import patches

ADDED = {"bind_helper"}


@pytest.mark.parametrize("name", sorted(patches.PLACES.keys() - ADDED))
def test_the_place_exists(name):
    assert hasattr(*patches.locate(name))


def test_patches_do_not_pile_up_and_are_undone():
    before = patches.original("reinplace")
    with patches.patched(reinplace=print), patches.patched(reinplace=repr):
        assert getattr(*patches.locate("reinplace")) is repr
        assert patches.original("reinplace") is before
    assert getattr(*patches.locate("reinplace")) is before


def test_no_other_file_patches_anything(root):
    sources = (root / "tools/python/graphopt").rglob("*.py")
    assert [path.name for path in sources if "mock" in path.read_text()] == ["patches.py"]
