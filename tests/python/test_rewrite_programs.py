"""remove-clones, reinplace and equiv against eager PyTorch, on generated programs."""

import importlib

import pytest

pytest.importorskip("torch")


@pytest.fixture
def check(root, monkeypatch):
    monkeypatch.syspath_prepend(root)
    return importlib.import_module("tools.generate.programs.check")


def test_rewrites_match_eager_and_broken_ones_are_caught(check, tmp_path):
    checker = check.Checker(tmp_path)
    for seed in range(500):
        checker.check(seed)
    assert checker.failures == []
    assert checker.counts["broken and refuted"] >= 300
    assert checker.counts["programs also partitioned"] >= 30


def test_programs_with_dynamic_shapes_are_rewritten_and_proved(check, tmp_path):
    checker = check.Checker(tmp_path)
    for seed in (36, 50, 112, 141, 165, 240, 546, 679):
        checker.check_symbolic(check.make_case(seed))
    assert checker.failures == []
    assert checker.counts["programs also with dynamic shapes"] == 8


def test_a_seed_gives_one_program(check):
    assert check.make_case(7).graph == check.make_case(7).graph
    assert check.make_case(7).graph != check.make_case(8).graph


def test_most_copied_bytes_go(check):
    before = after = 0
    for seed in range(100):
        case = check.make_case(seed)
        before += check.copied_bytes(case, check.transform(case.graph, "")[1])
        after += check.copied_bytes(case, check.transform(case.graph, "remove-clones,reinplace")[1])
    assert after < before / 2
