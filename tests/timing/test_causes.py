"""A small kernel for each rule of the model that the measured launches would not pin down."""

import dataclasses

import numpy as np
import pytest

import warplens
from warplens.cards import H100
from warplens.runtime.kernel import kernel_launch
from warplens.timing import estimate as estimates
from warplens.timing import instruction_table as kinds
from warplens.timing import traces
from warplens.timing.card_timings import timings_of

TIMINGS = timings_of(H100)


def launch(body, grid, block, n, size=1 << 20):
    kernel = warplens.Kernel(f"""__global__ void k(float* x, float* y, int n) {{
        int t = threadIdx.x, b = blockIdx.x;
        float v = t;
        {body}
        y[b * blockDim.x + t] = v;
    }}""")
    return kernel, grid, block, (np.zeros(size, "f4"), np.zeros(grid * block, "f4"), n)


def estimated(*shape, timings=TIMINGS, **size):
    return estimates.estimate(*kernel_launch(*launch(*shape, **size)), timings)


def predicted(*shape, **size):
    kernel, *rest = launch(*shape, **size)
    return kernel.predict(*rest)


def test_a_slope_between_neighbours_leads_to_the_longest_block(monkeypatch):
    monkeypatch.setattr(traces, "_EFFORT", 1)  # as if each block were very long
    found = estimated("for (int i = b * 32; i < n; ++i) v = v * v + 1;", 100, 32, 3200)
    assert found.heaviest_block == 0 and found.cycles > 3200 * 4


def test_some_sm_is_dealt_two_long_blocks():
    body = "for (int i = 0; i < (%s ? n : 1); ++i) v = v * v + 1;"
    alone = predicted(body % "true", 1, 1024, 2000).ms
    fewer_than_sms = predicted(body % "b * 2654435761u >> 29 == 0", 600, 1024, 2000).ms
    assert 1.5 * alone < fewer_than_sms < 2.5 * alone


def test_a_shortened_replay_counts_what_follows_the_loop_once(monkeypatch):
    body = """for (int i = 0; i < n; ++i) v = v * v + 1;
        #pragma unroll
        for (int i = 0; i < 8; ++i) x[(b * 8 + i) * 1024 + t * 32] = v;"""
    whole = estimated(body, 128, 32, 4000)
    monkeypatch.setattr(estimates, "_REPLAYED", 1200)
    short = estimated(body, 128, 32, 4000)
    assert short.usages["l2_bytes"].sum() == pytest.approx(whole.usages["l2_bytes"].sum(), rel=0.1)
    assert short.cycles == pytest.approx(whole.cycles, rel=0.15)


def test_two_register_banks_cannot_feed_three_new_operands_a_cycle():
    body = """float a[8], p[8], q[8];
        for (int j = 0; j < 8; ++j) a[j] = x[t + j], p[j] = x[t + 8 + j], q[j] = x[t + 16 + j];
        for (int i = 0; i < n; ++i)
            for (int j = 0; j < 8; ++j) a[j] = fmaf(%s, a[j]);
        for (int j = 0; j < 8; ++j) v += a[j];"""
    new, old = (estimated(body % two, 1, 512, 800).cycles for two in ("p[j], q[j]", "a[j], 2.f"))
    each = 1.138 / 3  # the microbenchmark's cycles per warp
    assert new == pytest.approx(16 * 800 * 8 * each, rel=0.15) and old < 0.85 * new


def test_hits_wait_behind_a_miss_and_then_take_their_cycles():
    body = """for (int i = 0; i < n; ++i) {
            const float* row = x + t * 16384 + i * 16 + (v < 0);
            for (int j = 0; j < %d; ++j) v += row[j];
        }"""
    one, eight = (estimated(body % loads, 1, 32, 200).cycles / 200 for loads in (1, 8))
    assert eight - one > 0.6 * 7 * 32  # each lane has its own line, in the same bank


def test_one_sm_reads_no_faster_than_its_port():
    body = """for (int i = 0; i < n; ++i)
            for (int j = 0; j < 8; ++j) {
                float4 f = __ldcg((float4*)x + (i % 4 * 8 + j) * 1024 + t);
                v += f.x * f.y + f.z * f.w;
            }"""
    lanes_per_ns = 16 * 8 * 1024 / estimated(body, 1, 1024, 16).cycles * TIMINGS.running_ghz
    assert lanes_per_ns == pytest.approx(116.7 / 16, rel=0.12)  # "L2 wide read, 16 SMs"


def test_an_idle_dram_is_never_very_late():
    body = "for (int i = 0; i < n; ++i) { v += x[(i * 256 + t) * 32 + (v < 0)]; __syncthreads(); }"
    queueless = dataclasses.replace(TIMINGS, dram_queue_ns=0)
    prompt = dataclasses.replace(queueless, dram_tail_ns=0)
    least, late = (estimated(body, 1, 256, 100, timings=one).cycles for one in (prompt, queueless))
    assert 2 < (late - least) / 100 / TIMINGS.running_ghz / TIMINGS.dram_tail_ns < 3.5


def test_what_another_sm_fetched_may_be_in_the_far_half_of_l2():
    body = """for (int i = 0; i < n; ++i)
            v += x[((b * n + i) * 2654435761u >> 20) * 32 + t + (v < 0)];"""
    whole = dataclasses.replace(TIMINGS, sm=TIMINGS.sm._replace(l2_far=0))
    near, far = (estimated(body, 528, 32, 200, timings=one).cycles for one in (whole, TIMINGS))
    assert 1.05 * near < far < near + 200 * 1.5 * TIMINGS.sm.l2_far


def test_a_ragged_store_fills_its_line_unless_the_line_was_read_first():
    def dram(body):
        return estimated(body, 4096, 256, 0, size=1 << 23).usages["queues"][:, 3].sum()

    mine = "volatile float* p = x + b * 2048 + t + 1;"
    assert dram(mine + "*p = v; v = p[1024];") > 1.2 * dram(mine + "p[1024] = p[1024] + v;")


def test_the_last_block_waits_for_dram_like_any_other():
    kernel = warplens.Kernel("""__global__ void k(float* x, int* ticket, int n) {
        if (__shfl_sync(~0u, threadIdx.x ? 0 : atomicAdd(ticket, 1), 0) < gridDim.x - 1) return;
        float v = 0;
        for (int i = 0; i < n; ++i) v += x[i * 32 + threadIdx.x + (v < 0)];
        x[threadIdx.x] = v;
    }""")
    args = np.zeros(1 << 16, "f4"), np.zeros(1, "i4"), 2000
    assert kernel.predict(1000, 32, args).ms == pytest.approx(kernel.predict(1, 32, args).ms, 0.3)


COPY = """__shared__ __align__(16) float tile[1024];
    __shared__ unsigned long long done;
    unsigned to = __cvta_generic_to_shared(tile + 4 * t), bar = __cvta_generic_to_shared(&done);
    %s
    v = tile[t];"""


def test_the_assemblers_padding_does_not_take_an_asynchronous_copys_request():
    copies = """for (int i = 0; i < n; ++i) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(to), "l"(x + i * 128 + 4 * t));
        asm volatile("cp.async.wait_all;" ::: "memory");
        __syncthreads();
        y[t] += tile[t + 1];
        __syncthreads();
    }"""  # noqa: E501
    found = estimated(COPY % copies, 1, 32, 100)
    assert any(one.name == "LDS" and one.field(12, 4) == 15 for one in found.traits.code.code)
    assert found.usages["dram_bytes"][found.table["is_async"]].sum() == 100 * 512


def test_bulk_copies_from_every_lane_raise_a_doubt():
    copies = """if (!t) asm volatile("mbarrier.init.shared.b64 [%0], 1;" :: "r"(bar));
    __syncthreads();
    for (int i = 0; i < n; ++i) {
        if (!t) asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 512;" :: "r"(bar));
        __syncthreads();
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
                     "[%0], [%1], 16, [%2];" :: "r"(to), "l"(x + 4 * t), "r"(bar) : "memory");
        asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1;"
                     "@!p bra again; }" :: "r"(bar), "r"(i & 1) : "memory");
    }"""
    assert "go one by one" in predicted(COPY % copies, 1, 32, 20).timing


def test_barriers_queue_for_their_pipe_and_special_functions_take_a_further_slot(monkeypatch):
    def cycles(body):
        kinds.instruction_table.cache_clear()
        return estimated(f"for (int i = 0; i < n; ++i) {{ {body} }}", 264, 1024, 100).cycles

    waiting = "__syncthreads(); for (int j = 0; j < 6; ++j) v = v * v + 1;"
    special = "v = __sinf(v); for (int j = 0; j < 8; ++j) v = v * v + 1;"
    with monkeypatch.context() as without:
        without.setattr(kinds, "_QUEUES", {})
        without.setattr(kinds, "_SLOTS", {})
        plain = cycles(waiting), cycles(special)
    assert cycles(waiting) < 0.97 * plain[0] and cycles(special) > 1.05 * plain[1]


def test_dram_joins_half_lines_only_of_blocks_that_run_together():
    kernel = warplens.Kernel("""__global__ void k(const float* x, float* y) {
        int row = blockIdx.x * 16 + threadIdx.y, col = blockIdx.y * 16 + threadIdx.x;
        if (x[row * gridDim.y * 16 + col] > 0) y[0] = 1;
    }""")

    def byte_ms(rows):
        args = np.zeros(1 << 23, "f4"), np.zeros(1, "f4")
        guess = kernel.predict((rows // 16, (1 << 19) // rows), (16, 16), args, gpu="RTX 2060")
        return guess.shares["dram"] * guess.ms / guess.traffic["dram"]

    assert byte_ms(16384) > 1.15 * byte_ms(1024)  # the card holds 120 blocks


def test_comparisons_that_share_a_line_do_not_swallow_a_loops_turns():
    body = """__shared__ int a[1024];
        int low = 0, high = n, key = a[t] = x[t];
        __syncthreads();
        while (low < high) {
            int mid = (low + high) / 2, other = a[mid];
            if (other < key || (other == key && b < t)) low = mid + 1;
            else high = mid;
        }
        v = low;"""
    found = estimated(body, 1, 32, 1023)
    is_load = found.table["is_shared"] & (found.table["kind"] == kinds.LOAD)
    assert found.usages["runs"][is_load].sum() == 10


def test_every_word_of_a_local_store_goes_on_to_l2():
    body = """float4 own[16];
        for (int i = 0; i < n; ++i) own[i * n % 16] = make_float4(v, i, t, b);
        v = own[int(x[t])].y;"""
    found = estimated(body, 1, 32, 101)
    is_store = found.table["is_local"] & (found.table["kind"] == kinds.STORE)
    assert found.usages["l2_bytes"][is_store].sum() == pytest.approx(101 * 32 * 16)
    assert any("local arrays" in doubt for doubt in predicted(body, 528, 256, 101).doubts)


def test_blocks_in_step_all_wait_for_a_table_that_they_read_at_random():
    body = """unsigned at = b * 32 + t;
        for (int i = 0; i < n; ++i) {
            at = at * 2654435761u + 12345;
            at += x[i * 2048 + (at >> 21)];
        }
        v = at;"""
    alone, together = (estimated(body, grid, 32, 200).cycles for grid in (1, 128))
    assert together > 0.85 * alone


def test_a_part_of_a_line_takes_more_than_its_bytes_of_l2():
    body = """for (int pass = 0; pass < 2; ++pass)
        for (int i = 0; i < n; ++i) v += __ldcg(x + ((b * n + i) * 32 + t) * %d);"""
    packed, spread = (estimated(body % step, 132, 32, 100, size=1 << 24) for step in (16, 32))
    assert spread.usages["dram_bytes"].sum() > 1.1 * packed.usages["dram_bytes"].sum()


def test_stores_of_parts_of_sectors_are_doubted_if_they_take_the_time():
    body = "for (int i = 0; i < n; ++i) x[%s] = v;"
    apart, whole = "(b * 256 + t) * n + i", "(b * n + i) * 256 + t"
    assert any("several sectors" in doubt for doubt in predicted(body % apart, 132, 256, 31).doubts)
    assert not predicted(body % whole, 132, 256, 31).doubts


def test_the_blocks_that_show_where_atomics_go_lie_all_over_the_grid():
    kernel = warplens.Kernel("__global__ void k(float* y) { atomicAdd(&y[2 * blockIdx.x], 1); }")
    for rows in range(40, 200, 20):
        bound = kernel_launch(kernel, (64, rows), 32, (np.zeros(128, "f4"),))
        assert 1.2 < estimates.estimate(*bound, TIMINGS).atomic_spread < 2.5


def test_a_loop_of_64_bit_integers_alone_is_followed():
    body = """%s a = 1836311903 + (int)x[t], c = n, rest;
        while (c) rest = a %% c, a = c, c = rest;
        v = a;"""
    # Neighbouring Fibonacci numbers take Euclid 44 iterations.
    narrow, wide = (
        estimated(body % kind, 1, 32, 1134903170).cycles for kind in ("unsigned", "long long")
    )
    assert narrow < wide < 2 * narrow
