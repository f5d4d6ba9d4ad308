import numpy as np
import pytest

import warplens
from warplens import gpu, limits
from warplens.cards import CARDS, H100
from warplens.errors import KernelFault, LimitError
from warplens.gpu import cuda_calls, job
from warplens.gpu.card_choice import find_card
from warplens.runtime import backend, on_gpu
from warplens.runtime.kernel import compiled, kernel_launch

pytestmark = pytest.mark.gpu

FAR = 1 << 40


def ramp(n):
    return np.arange(n, dtype=np.float32)


def assert_next_launch_works(kernel):
    out = np.zeros(100, np.float32)
    kernel("scale")(2, 64, (ramp(100), out, 3, 100))
    assert np.array_equal(out, 3 * ramp(100))


def test_transpose_writes_in_place(kernel):
    a = ramp(64 * 64).reshape(64, 64)
    out = np.zeros_like(a)
    kernel("transpose")((2, 2), (32, 32), (a, out, 64))
    assert np.array_equal(out, a.T)


def test_an_array_passed_twice_is_one_array(kernel):
    a = ramp(100)
    kernel("scale")(1, 64, (a, a, 2, 50))
    assert np.array_equal(a, np.concatenate([2 * ramp(50), ramp(100)[50:]]))


def test_values_structs_and_null_arrive(kernel):
    pair = np.array((2.5, 7), np.dtype([("weight", "f8"), ("count", "i4")], align=True))
    out = np.zeros(6)
    kernel("values")(1, 1, (out, -3, pair, ramp(4), True, None))
    assert out.tolist() == [-3, 2.5, 7, 3, 1, 1]


def test_printf_reaches_stdout_once(kernel, capsys):
    gpu.time_launches([kernel_launch(kernel("greet"), 1, 2, (ramp(2) + 5,))])
    kernel("greet")(1, 2, (ramp(2),))
    assert capsys.readouterr().out == "thread 0 has 0.0\nthread 1 has 1.0\n"


def test_all_of_the_cards_shared_memory(kernel):
    most = min(backend.current().device.card.shared_per_block, H100.shared_per_block)
    data = ramp(most // 4)
    kernel("reverse")(1, 256, (data, data.size), shared_mem=most)
    assert np.array_equal(data[::-1], ramp(data.size))


def test_steps_share_arrays_and_generated_data_is_normal(kernel):
    n = 1 << 20
    middle, out = gpu.generated(n, fill="zeros"), np.zeros(n, np.float32)
    first = kernel_launch(kernel("scale"), n // 256, 256, (gpu.generated(n), middle, 2, n))
    gpu.run([first, kernel_launch(kernel("scale"), n // 256, 256, (middle, out, 3, n))])
    assert out[-100_000:].std() == pytest.approx(6, rel=0.02)


def test_cupy_arrays_alone_and_mixed(kernel, capsys):
    import cupy

    a, b, out = cupy.asarray(ramp(100)), cupy.empty(100, "f"), np.zeros(100, np.float32)
    with cupy.cuda.Stream(non_blocking=True):
        kernel("scale")(1, 128, (a, b, 2, 100))
        kernel("scale")(1, 128, (b, out, 2, 100))
    assert np.array_equal(out, 4 * ramp(100))
    kernel("scale")(1, 128, (out, b, 2, 100))
    assert np.array_equal(b.get(), 8 * ramp(100))
    kernel("greet")(1, 1, (b[1:],))
    assert capsys.readouterr().out == "thread 0 has 8.0\n"


def test_a_fault_is_laid_at_its_step(kernel):
    out = np.zeros(32, np.float32)
    steps = [
        kernel_launch(kernel("scale"), 1, 32, (ramp(32), out, 2, 32)),
        kernel_launch(kernel("shifted"), 1, 32, (ramp(32), out, FAR)),
    ]
    with pytest.raises(gpu.DeviceFault, match="shifted touched an illegal address"):
        gpu.time_launches(steps)
    assert_next_launch_works(kernel)


def test_an_illegal_address_shows_its_line(kernel, line_of):
    out = np.zeros(32, np.float32)
    with pytest.raises(KernelFault, match=rf"(?s)illegal address.* {line_of('shifted read')} \|"):
        kernel("shifted")(1, 32, (ramp(32), out, FAR))
    assert not out.any()
    assert_next_launch_works(kernel)


def test_a_misaligned_address_shows_its_line(kernel, line_of):
    with pytest.raises(KernelFault, match=rf"(?s)misaligned.* {line_of('askew read')} \|"):
        kernel("askew")(1, 1, (ramp(32), ramp(4), 1))
    assert_next_launch_works(kernel)


def test_a_failed_assert_shows_its_line(kernel, line_of):
    with pytest.raises(KernelFault, match=rf"(?s)thread \(2, 0, 0\).* {line_of('the assert')} \|"):
        kernel("checked")(1, 3, (1 - ramp(3),))
    assert_next_launch_works(kernel)


def test_the_time_limit_shows_the_loop(kernel, line_of, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(limits, "GPU_LAUNCH_SECONDS", 0.2)
        patch.setattr(on_gpu, "_REPLAY_SECONDS", 2)
        with pytest.raises(KernelFault, match=rf"(?s)limit of 0.2 s.* {line_of('the loop')} \|"):
            kernel("slow")(1, 1, (ramp(1), 1_000_000_000))  # it ends after about two seconds
    assert_next_launch_works(kernel)


def test_too_little_memory_is_said(kernel):
    with pytest.raises(LimitError, match="too little free memory"):
        gpu.time_copy(2 * backend.current().device.memory_bytes)
    assert_next_launch_works(kernel)


def test_the_card_in_use_agrees_with_its_row():
    card = find_card("current")
    rows = [row for row in CARDS.values() if row.capability == card.capability]
    if not rows:
        pytest.skip(f"no row has the compute capability of the {card.name}")
    for fact in ("threads_per_sm", "blocks_per_sm", "shared_per_sm", "shared_per_block"):
        assert getattr(card, fact) == getattr(rows[0], fact)


@pytest.mark.parametrize("name", ["transpose", "reverse"])
def test_occupancy_equals_this_drivers(kernel, name):
    built = job.compile_for_card(compiled(kernel(name)))
    function = cuda_calls.function_of(job.Call(built.cubin, built.symbol, (), (), 0, ()))
    for threads in (1, 96, 250, 640, 1024):
        for dynamic in (0, 7000, 40_960):
            model = warplens.occupancy(
                registers=built.resources.registers,
                threads=threads,
                shared_bytes=built.resources.shared_bytes + dynamic,
                gpu="current",
            )
            ask = cuda_calls.driver().occupancyMaxActiveBlocksPerMultiprocessor
            assert model.blocks_per_sm == ask(function.ptr, threads, dynamic)
