"""Data stays on its device, and what moves is in the plan and in the counters."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hardware import device_named, reporting
from programs.settings import conditions
from support import assert_same, counting, kinds, sample

import lazyarr as la

pytestmark = pytest.mark.kernels

DATA = sample((100, 60))
NBYTES = DATA.nbytes


@pytest.fixture
def x():
    """On the device, and nowhere else."""
    return (la.array(DATA, device=device_named("opencl")) + 0).eval()


def moved(action):
    with counting() as counts:
        action()
    assert not counts.host_steps
    return counts.bytes_transferred


def test_an_array_made_for_a_device_is_there_after_its_eval():
    x = la.array(DATA, device=device_named("opencl"))
    assert kinds(x) == ["transfer"]
    assert "host -> opencl:0" in str(la.plan(x))
    assert moved(x.eval) == NBYTES
    assert not kinds(x)
    y = x * 2
    assert kinds(y) == ["kernel"]
    assert moved(y.eval) == moved((y + x).eval) == moved(y.eval) == 0
    assert moved(y.numpy) == NBYTES
    assert moved(y.numpy) == moved((y + 1).eval) == 0
    assert_same(y, DATA * 2)


def test_generated_arrays_and_scalars_move_nothing():
    device = device_named("opencl")
    y = la.arange(6000, device=device) * 2.5 + la.ones(6000) + la.eye(6000, device=device)[[3]][0]
    assert y.device == la.eye(600, device=device)[[3]].device == device
    assert moved(y.eval) == 8  # the index


def test_an_input_is_uploaded_once():
    x, device = la.array(DATA), device_named("opencl")
    assert moved(lambda: la.eval(x + 1, device=device)) == NBYTES
    assert moved(lambda: la.eval(x + 2, device=device)) == moved(lambda: (x + 3).numpy()) == 0
    assert x.device == "cpu"


def test_eval_on_a_device_places_its_results():
    y = (la.array(DATA) + 1).eval(device=device_named("opencl"))
    assert y.device == "opencl"
    assert moved(lambda: float(y.sum())) == 8


def test_a_result_from_a_block_stays_until_the_host_needs_it():
    with la.use_device(device_named("opencl")):
        y = (la.array(DATA) + 1).eval()
    assert moved(y.eval) == 0
    assert kinds(y * 2) == ["transfer", "kernel"]
    assert_same(y * 2, (DATA + 1) * 2)


def test_one_element_moves_one_element(x, default_mode):
    want = DATA.copy()
    assert moved(lambda: float(x[3, 4])) == moved(lambda: x.item(3, 4)) == moved(lambda: bool(x[3, 4:5])) == 8
    assert moved(lambda: x.__setitem__((5, 6), 99)) == 8
    assert moved(lambda: x.__setitem__((5, 7), x[5, 6] + 1)) == 16
    want[5, 6:8] = 99, 100
    assert_same(x, want)
    assert moved(lambda: x.__setitem__((0, 0), 7)) == 8  # now the host has a copy too, and both are kept right
    want[0, 0] = 7
    assert_same(x, want)
    assert_same(x * 1, want)


def test_a_write_that_must_be_recorded_moves_no_array(x):
    earlier = x * 2
    assert moved(lambda: (x.__setitem__((5, 6), 99), float(x[5, 6]))) == 8
    assert (x[5, 6], earlier[5, 6]) == (99, DATA[5, 6] * 2)


def test_a_small_write_runs_on_the_device_even_if_the_host_has_a_copy(default_mode):
    x = la.array(DATA, device=device_named("opencl")).eval()
    assert moved(lambda: (x.__setitem__((0, slice(2)), 7), x.eval())) == 0
    assert x[0, :3].tolist() == [7, 7, DATA[0, 2]]


def test_an_array_that_has_left_a_device_lets_go_of_its_memory(x):
    for finish in (la.eval, np.asarray):
        la.devices.empty_pool()
        on_cpu = (x + 1).eval().to_device("cpu")
        finish(on_cpu)
        assert la.stats().pool_bytes >= NBYTES
    (x + on_cpu).eval()
    assert moved(lambda: on_cpu.__setitem__((0, 0), 1)) == 0
    assert (x * 0 + on_cpu)[0, 0] == 1


def test_a_place_is_kept_by_arithmetic_on_one_number_and_not_shared_with_a_copy(x, default_mode):
    assert (x.sum().eval() * 2).device == "opencl"
    a = la.array(DATA)
    b = a.copy()
    a.eval(device="opencl")
    assert (a.device, b.device) == ("opencl", "cpu")
    unplaced = b + 1
    assert moved(lambda: (la.eval(x + 1, unplaced), unplaced.numpy())) == 0


def test_each_device_generates_what_it_needs(x):
    on_cpu = la.array(DATA, device="cpu")
    assert kinds(on_cpu + la.arange(60.0), x + la.arange(60.0)) == ["kernel", "kernel"]


@pytest.mark.parametrize("key", [np.s_[7], np.s_[:, 7], np.s_[::-3, 5:9], np.s_[9:2:-1, ::-1], np.s_[:0]])
def test_reading_a_part_moves_that_part(x, key):
    assert moved(lambda: assert_same(x[key], DATA[key])) == DATA[key].nbytes
    repeated = la.broadcast_to(x[key], (500, *DATA[key].shape))
    assert moved(lambda: assert_same(repeated, np.broadcast_to(DATA[key], repeated.shape))) == DATA[key].nbytes


def test_a_write_to_all_of_an_array_keeps_it_on_its_device(x):
    for value in (0, DATA, la.array(DATA, device="cpu") + 1):
        x[...] = value
        assert x.device == "opencl"
        x.eval()
        assert kinds(x + 1) == ["kernel"]
    assert_same(x, DATA + 1)


def test_each_operation_runs_where_its_first_placed_operand_is(x):
    on_cpu, unplaced = la.array(DATA, device="cpu"), la.array(DATA)
    assert [y.device for y in (x + on_cpu, on_cpu + x, unplaced + x)] == ["opencl", "cpu", "opencl"]
    y = on_cpu * 2 + la.square(x + unplaced * 3).sum(0)
    assert [(step.kind, step.runs_in) for step in la.plan(y).steps] == [
        ("transfer", "opencl:0"),
        ("kernel", "opencl:0"),
        ("transfer", "host"),
        ("kernel", "host"),
    ]
    assert "kernel on opencl:0" in str(la.plan(y))
    assert moved(y.eval) == NBYTES + DATA[0].nbytes
    assert_same(y, DATA * 2 + np.square(DATA * 4).sum(0))


def test_an_operand_is_moved_before_it_is_widened_or_broadcast(x):
    narrow, on_cpu = x[0].astype("uint8").eval(), la.array(DATA, device="cpu")
    assert moved((on_cpu + narrow).eval) == narrow.nbytes


def test_threads_share_one_upload():
    x = la.array(np.ones(100_000, "uint8"), device=device_named("opencl"))
    with ThreadPoolExecutor(4) as pool:
        assert moved(lambda: list(pool.map(lambda n: (x[:9] + n).eval(), range(4)))) == x.nbytes


def test_a_number_written_through_a_mask_moves_nothing(x):
    assert moved(lambda: (x.__setitem__(x > 3, 0), x.__setitem__(x[:, 0] < 0, -1), x.eval())) == 0
    assert_same(x, np.where(DATA[:, :1] < 0, -1, np.where(DATA > 3, 0, DATA)))


def test_to_device_moves_the_result_and_not_the_work(x):
    y = (x * x).sum(0).to_device("cpu")
    assert (y.device, kinds(y)) == ("cpu", ["kernel", "transfer"])
    assert moved(y.eval) == y.nbytes
    row = x[3].to_device("cpu")
    assert moved(row.eval) == row.nbytes
    assert moved(lambda: assert_same(y + row, (DATA * DATA).sum(0) + DATA[3])) == 0


def test_arrays_for_several_devices_are_evaluated_together(x):
    elsewhere = reporting(group_size=2)
    a, b, c = x + 1, la.array(DATA, device="cpu") + 2, x.to_device(elsewhere) * x
    assert moved(lambda: la.eval(b, a, c)) == 4 * NBYTES  # two arrays for `c`, each by way of the host
    assert [kinds(each + 1) for each in (a, b, c)] == [["kernel"]] * 3
    for got, want in zip((a, b, c), (DATA + 1, DATA + 2, DATA * DATA), strict=True):
        assert_same(got, want)


def test_a_device_named_to_eval_runs_everything(x):
    assert [step.runs_in for step in la.plan(x * 2 + 1, device="cpu").steps] == ["host", "host"]


def test_small_work_on_host_data_builds_nothing_and_device_data_is_not_fetched_for_it(x, default_mode):
    with counting() as counts, la.use_device("opencl"):
        small = (la.array(DATA[0]) * 7 - 1).eval()
    assert (counts.kernels_launched, counts.host_steps) == (0, 0)
    assert moved((x[0] + small).eval) <= small.nbytes
    assert not la.plan(x[0] + 1).is_small


def test_buffers_are_pooled_and_follow_the_memory_plan(x, monkeypatch):
    pool = la.devices.registry.get("opencl").queue._pool
    new, made = pool._new, []
    monkeypatch.setattr(pool, "_new", lambda nbytes: made.append(nbytes) or new(nbytes))
    la.devices.empty_pool()
    for _ in range(5):
        u = x
        for _ in range(6):
            u = (u[::-1] + u).T.copy().T
        peak = la.plan(u).peak_bytes
        u.eval()
    assert 0 < sum(made) <= 1.02 * peak
    del u
    assert la.stats().pool_bytes == sum(made)
    la.devices.empty_pool()
    assert la.stats().pool_bytes == 0
    block = id(x._cell.node.buffers["opencl:0"])
    x[1:] += 1
    assert id(x.eval()._cell.node.buffers["opencl:0"]) == block


def test_a_plan_with_transfers_and_an_array_on_a_device_can_be_pickled(x):
    plan = la.plan(x + la.array(DATA))
    assert str(pickle.loads(pickle.dumps(plan))) == str(plan)
    assert_same(pickle.loads(pickle.dumps(x)), DATA)


@pytest.mark.slow
@pytest.mark.parametrize("small_limits", [False, True])
def test_random_programs_over_several_devices(small_limits):
    with conditions("several", small_limits) as run, counting() as counts:
        for seed in range(60):
            run(seed)
    assert counts.bytes_transferred > 100_000
