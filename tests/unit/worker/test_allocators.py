"""What the frameworks are told of a booking."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.model.sizes import allocator_limit, booking_for
from stoker.worker.launch.allocators import AllocatorLimit

MIB, GIB = 1 << 20, 1 << 30
TORCH, TORCH_CUDA, TORCH_HIP = (f"PYTORCH_{kind}ALLOC_CONF" for kind in ("", "CUDA_", "HIP_"))
JAX, JAX_NEWER = "XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION"
TENSORFLOW = "TF_PER_DEVICE_MEMORY_LIMIT_MB"
OURS = "per_process_memory_fraction:0.200000"
EXPANDABLE = "expandable_segments:True"


def tell(own, booked=9 * GIB, cards=(40 * GIB,), **options):
    """A job's variables, and what `show` says of them."""
    limit = AllocatorLimit(booked_bytes=booked, card_bytes=cards, **options)
    merged = own | limit.variables(own)
    variables = {name: value for name, value in merged.items() if value is not None}
    return variables, limit.describe(variables)


@pytest.mark.parametrize(
    ("own", "merged"),
    [
        ("", OURS),
        (EXPANDABLE, f"{EXPANDABLE},{OURS}"),
        (f"{EXPANDABLE}, ", f"{EXPANDABLE},{OURS}"),
        ("roundup_power2_divisions:[256:1,>:4]", f"roundup_power2_divisions:[256:1,>:4],{OURS}"),
        (f"per_process_memory_fraction:0.9,{EXPANDABLE}", f"{OURS},{EXPANDABLE}"),
        ("per_process_memory_fraction: .1", "per_process_memory_fraction:0.100000"),
        ("per_process_memory_fraction:nan", OURS),
    ],
)
def test_pytorch_keeps_its_options_and_the_lower_fraction(own, merged):
    assert tell({TORCH: own})[0][TORCH] == merged


@pytest.mark.parametrize(("name", "on_amd"), [(TORCH_CUDA, False), (TORCH_HIP, True)])
def test_the_variable_that_an_older_pytorch_reads_gains_no_option_and_loses_none(name, on_amd):
    assert tell({name: EXPANDABLE}, on_amd=on_amd)[0][name] == EXPANDABLE
    _, said = tell({name: EXPANDABLE}, on_amd=on_amd, in_container=True)
    assert f"for JAX, each TensorFlow block; not PyTorch, as {name} is set" in said


def test_amds_variable_does_not_hide_the_limit_on_an_nvidia_card():
    assert "for PyTorch 2.10+" in tell({TORCH_HIP: EXPANDABLE})[1]


def test_a_fraction_under_the_older_name_shows_a_newer_pytorch_and_is_lowered():
    variables, said = tell({TORCH_CUDA: f"{EXPANDABLE},per_process_memory_fraction:1.0"})
    assert variables[TORCH_CUDA] == f"{EXPANDABLE},{OURS}"
    assert "for PyTorch 2.10+" in said


def test_an_empty_variable_does_not_hide_the_limit():
    assert TORCH_CUDA not in tell({TORCH_CUDA: ""})[0]


@pytest.mark.parametrize(
    ("own", "fraction"),
    [
        ({JAX: ".1"}, 0.1),
        ({JAX: ".9"}, 0.2),
        ({JAX_NEWER: "0.1"}, 0.1),
        ({JAX_NEWER: "0.95"}, 0.2),
        ({JAX: "0.15", JAX_NEWER: "0.05"}, 0.05),
        ({JAX: "half", JAX_NEWER: ""}, 0.2),
    ],
)
def test_jax_gets_the_lowest_fraction_under_the_one_name_that_every_release_reads(own, fraction):
    variables, _ = tell(own)
    assert (float(variables[JAX]), JAX_NEWER in variables) == (fraction, False)


def test_jax_without_its_pool_is_not_said_to_be_limited():
    assert "JAX" not in tell({"XLA_PYTHON_CLIENT_ALLOCATOR": "platform"})[1]


@pytest.mark.parametrize(("own", "mib"), [("512", "512"), ("99999", "8192"), ("0", "8192")])
def test_tensorflow_gets_the_lower_limit(own, mib):
    assert tell({TENSORFLOW: own})[0][TENSORFLOW] == mib


def test_unsetting_a_variable_leaves_its_framework_and_the_users_settings_alone():
    own = {JAX_NEWER: "0.9"}
    assert tell(own, unset=frozenset({JAX}))[0][JAX_NEWER] == "0.9"
    assert tell(own, unset=frozenset({TORCH, JAX, TENSORFLOW})) == (own, "VRAM by polling")


@given(st.integers(MIB, 16 * GIB), st.lists(st.integers(16 * GIB, 300 * GIB), min_size=1))
def test_no_framework_is_told_nothing_or_more_than_the_limit_on_any_card(booked, cards):
    variables, _ = tell({}, booked, cards)
    limit = allocator_limit(booked)
    for fraction in (variables[JAX], variables[TORCH].partition(":")[2]):
        assert limit - MIB < float(fraction) * max(cards) <= limit + 1 < booked
    assert 0 < int(variables[TENSORFLOW]) * MIB <= max(limit, MIB)


@given(st.integers(1, 200 * GIB))
def test_a_booking_made_from_a_peak_lets_the_allocator_reach_that_peak(peak):
    assert allocator_limit(booking_for(peak)) >= peak
