"""What `int8` and `int4` offer a search, and what their kernels are found to save, on a fake clock."""

from itertools import groupby
from types import SimpleNamespace

import pytest

from e2e_eval.applying.options import options_for, seconds_saved
from e2e_eval.kernels.lowbit import QuantizedLinear
from e2e_eval.quantize import kernel_speed, profile
from e2e_eval.quantize.kernel_speed import Lap, seconds_a_call
from e2e_eval.records.recipe import REFERENCE, Recipe
from e2e_eval.records.sample import Sample
from e2e_eval.runtime.patterns import select
from e2e_eval.runtime.structure import linear_layers
from e2e_eval.steps.lowbit import Int4, Int8
from tests import tiny
from tests.steps.probing import Seeded, built, like

SAMPLES = [Sample(str(seed), str(seed)) for seed in (1, 2)]


def profiled(reference):
    return [option for option in options_for(reference) if option.profiled]


@pytest.mark.parametrize(
    ("family", "head", "rescored"), [("llama", "lm_head", 256), ("whisper", "proj_out", 8)]
)
def test_each_layer_is_on_one_axis_whose_most_precise_option_comes_first(family, head, rescored):
    reference = tiny.reference(family)
    names, covered = list(linear_layers(reference.model)), []
    for axis, options in groupby(sorted(profiled(reference), key=lambda o: o.axis), key=lambda o: o.axis):
        specs = [spec for option in options for spec in option.steps]
        assert [
            (spec.step, spec.settings.get("activations"), spec.settings.get("block")) for spec in specs
        ] == [
            ("int8", "block", 64 if "down" not in axis and "fc2" not in axis else 128),
            ("int8", "token", None),
            ("int8", "tensor", None),
            ("int4", None, 32),
            ("int4", None, specs[0].settings["block"]),
        ]
        assert all(spec.settings["calibrated"] for spec in specs)
        assert specs[-1].settings.get("rescore") == (rescored if axis == head else None)
        covered += select(names, specs[0].settings["layers"])
    assert sorted(covered) == sorted(names)


def test_a_deep_language_model_is_searched_in_thirds():
    shallow, deep = (like("llama", num_hidden_layers=depth) for depth in (11, 12))
    axes = [
        len({option.axis for option in profiled(model)}) - 1 for model in (shallow, deep)
    ]  # But the head.
    assert axes[1] == 3 * axes[0]


def test_an_option_converts_its_own_layers_and_no_others():
    reference = tiny.reference("distilbert")
    for option in profiled(reference)[::2]:
        variant, _ = built(reference, *option.steps)
        converted = [
            name for name, part in variant.model.named_modules() if isinstance(part, QuantizedLinear)
        ]
        assert converted == select(linear_layers(reference.model), option.axis.split())


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(kernel_speed, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    return clock


def lap_of(clock, seconds, calls=1):
    def run():
        clock.now += seconds() * calls

    return Lap(run, calls)


def test_neither_a_slow_spell_nor_one_lucky_run_decides_a_kernels_time(clock):
    times = iter([0.001, 9, 9, 0.004, 0.002, 9])
    laps = [lap_of(clock, lambda: next(times)), lap_of(clock, lambda: 0.003, calls=4)]
    assert seconds_a_call(laps) == pytest.approx([0.002, 0.003])


@pytest.mark.parametrize(("base", "int8_saves"), [(REFERENCE, 7), (Recipe.of("onnx"), 4)])
def test_a_saving_counts_each_call_on_the_best_back_end_that_the_recipe_has(
    clock, monkeypatch, base, int8_saves
):
    def priced(factor):
        def lap(layers, weight, rows):
            kind = getattr(layers[0], "scheme", None) and (layers[0].scheme.bits, layers[0].backend)
            prices = {None: 10, (8, "onnxruntime"): 8, (8, "fbgemm"): 3, (4, "onnxruntime"): 11}
            return lap_of(clock, lambda: factor * prices[kind], len(layers))

        return lap

    monkeypatch.setattr(profile, "lap_in_torch", priced(1))
    monkeypatch.setattr(profile, "lap_in_engine", priced(2))
    monkeypatch.setattr("e2e_eval.kernels.fbgemm.works", lambda narrow: True)
    reference = tiny.reference("distilbert")
    steps = [Int8(layers="lin1"), Int8(layers="0.ffn.lin1"), Int4(layers="lin1")]
    saved = seconds_saved(reference, base, [step.option("mlp") for step in steps], Seeded(reference), SAMPLES)
    calls, int4_saves = len(SAMPLES), -2 if base.steps else -1
    assert saved == pytest.approx([3 * calls * int8_saves, calls * int8_saves, 3 * calls * int4_saves])


def test_an_option_without_a_kernel_saves_nothing_known():
    reference = tiny.reference("distilbert", dtype="bfloat16")
    option = Int8(layers="lin1").option("mlp")
    assert seconds_saved(reference, REFERENCE, [option], Seeded(reference), SAMPLES) == [None]
