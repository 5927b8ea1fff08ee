"""Each version of amdsmi, and its odd answers, against a stand-in."""

import sys
from functools import partial

import pytest

from stoker.devices import amd
from tests.support.rocm import amdsmi


@pytest.fixture
def change(monkeypatch):
    monkeypatch.setitem(sys.modules, "amdsmi", amdsmi)
    return lambda call, function: monkeypatch.setattr(amdsmi, f"amdsmi_{call}", function)


def fail(*_):
    raise amdsmi.AmdSmiLibraryException(43)  # unexpected data


def read():
    plugin = amd.Amd()
    return [plugin.read(index, False)[0] for index in range(2)]


@pytest.mark.parametrize(
    "missing", [[], ["enumeration"], ["enumeration", "kfd"]], ids=["6.4", "6.3", "6.2"]
)
@pytest.mark.usefixtures("change")
def test_each_version_gives_usable_cards_in_hips_order(monkeypatch, tmp_path, missing):
    for name in missing:
        monkeypatch.delattr(amdsmi, f"amdsmi_get_gpu_{name}_info")
    for node, (simds, bus) in {0: (0, 0), 9: (1216, 1), 10: (1216, 0)}.items():
        (folder := tmp_path / f"sys/class/kfd/kfd/topology/nodes/{node}").mkdir(parents=True)
        (folder / "properties").write_text(f"simd_count {simds}\nlocation_id {bus << 8}\n")
    root = tmp_path if len(missing) == 2 else tmp_path / "nothing"
    monkeypatch.setattr(amd, "read_kfd_nodes", partial(amd.read_kfd_nodes, root))
    assert [(r.problem, r.runtime_index) for r in read()] == [(None, 1), (None, 0)]


@pytest.mark.parametrize(
    "call", [n[7:] for n in dir(amdsmi) if "_get_" in n and "handles" not in n]
)
def test_no_single_call_that_fails_costs_a_card(change, call):
    change(call, fail)
    first, second = read()
    assert (first.problem, second.problem) == (None, None)
    assert first.uuid != second.uuid


def test_a_card_that_gives_neither_memory_nor_activity_is_faulty(change):
    change("get_gpu_vram_usage", fail)
    change("get_gpu_activity", fail)
    assert read()[0].problem == "43"


def test_a_shared_uuid_and_a_figure_of_all_ones_are_not_believed(change):
    change("get_gpu_device_uuid", lambda _: "00ff73bf-0000-1000-8000-000000000000")
    change("get_gpu_activity", lambda _: {"gfx_activity": 0xFFFFFFFF})
    first, second = read()
    assert (first.uuid != second.uuid, first.figures["utilisation"]) == (True, None)


def test_xgmi_is_nearer_than_pcie(change):
    change("topo_get_link_type", lambda a, _: {"hops": 1, "type": 1 if a else 2})
    assert amd.Amd().distances([0, 1]) == {0: {1: 1}, 1: {0: 10}}
