"""Pictures of runs. The alt text carries each picture's figures, so it is what most tests read."""

import io
import re

import numpy as np
import pytest
from PIL import Image

import warplens
from warplens import Gemm, Kernel, Transpose, WarplensError, draw, run
from warplens.notebook.draw import palette
from warplens.notebook.draw.canvas import Canvas
from warplens.notebook.draw.grid import rgb
from warplens.notebook.draw.requests import _bank_legend, _wavefronts
from warplens.notebook.draw.tile_phases import NOWHERE, Flow
from warplens.notebook.draw.traces import Block
from warplens.verify.run import without_gists

GATHER = """
__global__ void gather(const float* x, float* y, int N, int stride) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < N) y[i] = x[i * stride];  // 価格は $5_$
}"""
TRANSPOSE = """
#define TILE 32
#define PAD 0
__global__ void turn(const float* in, float* out, int N) {
    __shared__ float tile[TILE][TILE + PAD];
    int tx = threadIdx.x, ty = threadIdx.y, x = blockIdx.x * TILE, y = blockIdx.y * TILE;
    tile[ty][tx] = in[(y + ty) * N + x + tx];
    __syncthreads();
    out[(x + ty) * N + y + tx] = tile[tx][ty];
}"""
WIDE = """
__global__ void wide(T* out) {
    __shared__ T words[512];
    for (int i = threadIdx.x; i < 512; i += 32) words[i] = out[i];
    __syncthreads();
    out[threadIdx.x] = words[threadIdx.x / SHARING * STRIDE];
}"""
EVERY = draw.sectors, draw.banks, draw.tiles, draw.footprint, draw.threads, draw.barriers


def gather(stride, N=100):
    problem = warplens.Problem(
        "Gather",
        sizes={"N": N, "stride": stride},
        inputs=lambda random: {"x": random(N * stride)},
        outputs=lambda x: {"y": x[::stride]},
        extent=N,
        block=64,
    )
    return run(Kernel(GATHER), problem)


def edited(kernel, old, new):
    before, found, after = kernel.source.rpartition(old)
    assert found
    return Kernel(before + new + after)


def where(picture, colour):
    """The middle of that colour, as (down, across), left of any legend at the side."""
    pixels = np.asarray(Image.open(io.BytesIO(picture.png)).convert("RGB"))[:, :620]
    return np.median(np.argwhere((pixels == rgb(colour)).all(axis=2)), axis=0)


@pytest.mark.parametrize(("stride", "sectors"), [(1, 4), (2, 8), (8, 32), (33, 32)])
def test_sectors_of_a_stride(stride, sectors):
    lines = "1 cache line" if stride == 1 else f"{min(stride, 32)} cache lines"
    told = f"Line 4 reads x: {sectors} sectors in {lines}, 128 of {32 * sectors:,} bytes used."
    assert told in draw.sectors(gather(stride)).alt


def test_sectors_of_a_partial_warp_and_of_an_idle_one():
    assert "1 cache line, 16 of 32 bytes" in draw.sectors(gather(1), array="x", block=1, warp=1).alt
    assert "no such access" in draw.sectors(gather(1, N=70), block=1, warp=1).alt


def test_sectors_of_a_broadcast(naive):
    picture = draw.sectors(run(naive, Gemm(N=32), block=(32, 1)), array="A", step=3)
    assert "step 3, a broadcast to 32 lanes: 1 sector in 1 cache line, 4 of 32" in picture.alt


def test_two_reads_of_an_array_on_one_line_are_not_steps_of_a_loop():
    x = np.ones(64, np.float32)
    kernel = Kernel(GATHER.replace("x[i * stride]", "x[i] + x[i + stride]"))
    alt = draw.sectors(kernel.xray(1, 32, (x, x.copy(), 32, 1), trace=0)).alt
    assert "reads x: 4 sectors" in alt and "reads x: 5 sectors" in alt and "step" not in alt


@pytest.mark.parametrize(("pad", "told"), [(0, "of 4, 16 bytes"), (1, "of 16, 4 bytes")])
def test_banks_give_the_width_and_the_number_of_requests(pad, told):
    result = run(warplens.worked("03_1_tiled_gemm"), Gemm(N=16), PAD=pad)
    assert f"reads As, step 0 {told} per lane" in draw.banks(result).alt


def test_wide_loads_are_those_between_two_barriers():
    tiled = warplens.worked("03_1_tiled_gemm")
    runs = {f"PAD {pad}": run(tiled, Gemm(N=32), PAD=pad) for pad in (0, 1)}
    alt = draw.wide_loads(runs, array="As").alt
    assert "PAD 0: 4 loads of 16 bytes per lane, 8 wavefronts" in alt
    assert "PAD 1: 16 loads of 4 bytes per lane, 16 wavefronts" in alt
    assert "16 loads of 4 bytes" in draw.wide_loads(runs["PAD 0"], array="Bs", warp=7).alt
    with pytest.raises(WarplensError, match="no shared access to A"):
        draw.wide_loads(runs, array="A")


@pytest.mark.parametrize(
    ("tile", "pad", "told"),
    [(32, 0, "32-way conflict"), (32, 1, "1 wavefront, no conflict"), (16, 1, "2-way conflict")],
)
def test_banks_of_a_transpose(tile, pad, told):
    result = run(Kernel(TRANSPOSE), Transpose(N=32), TILE=tile, PAD=pad)
    assert told in draw.banks(result, line=9).alt


@pytest.mark.parametrize(("kind", "floats"), [("float", 1), ("float2", 2), ("float4", 4)])
@pytest.mark.parametrize(("sharing", "stride"), [(1, 1), (1, 2), (2, 1), (16, 8), (32, 1)])
def test_banks_are_stacked_as_high_as_the_xray_counts(kind, floats, sharing, stride):
    kernel = Kernel(WIDE, defines={"T": kind, "SHARING": sharing, "STRIDE": stride})
    block = Block(kernel.xray(1, 32, [np.zeros(512 * floats, np.float32)], trace=0))
    requests = [event for event in block.requests("shared") if event.issued_width]
    heights = [sum(map(len, _wavefronts(event, 0))) for event in requests]
    assert heights == [event.cost for event in requests] != []


@pytest.mark.parametrize(
    ("sharing", "stride", "meanings"),
    [(1, 1, ["a word"]), (1, 2, ["a word", "a conflict"]), (2, 1, ["a word", "×2"])],
)
def test_the_banks_legend_holds_only_what_is_drawn(sharing, stride, meanings):
    kernel = Kernel(WIDE, defines={"T": "float", "SHARING": sharing, "STRIDE": stride})
    block = Block(kernel.xray(1, 32, [np.zeros(512, np.float32)], trace=0))
    legend = _bank_legend(block, list(block.requests("shared")))
    assert [re.split("[,:]", meaning)[0] for _, meaning in legend] == meanings


@pytest.mark.parametrize(("warp", "last"), [(0, "← lane 31"), (31, "lane 31 →")])
def test_a_stack_too_tall_for_numbers_names_lanes_beside_it(warp, last, monkeypatch):
    written = []
    monkeypatch.setattr(Canvas, "text", lambda _, x, y, words, *a, **k: written.append(words))
    draw.banks(run(Kernel(TRANSPOSE), Transpose(N=32)), warp=warp)
    assert last in written


def test_a_wide_access_says_why_it_takes_several_wavefronts():
    kernel = Kernel(WIDE, defines={"T": "float4", "SHARING": 1, "STRIDE": 1})
    alt = draw.banks(kernel.xray(1, 32, [np.zeros(2048, np.float32)], trace=0), line=6).alt
    assert "4 wavefronts, no conflict" in alt and "served in 4 parts" in alt


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("N", "tile"), [(4, 2), (5, 2), (20, 8)])
def test_each_element_of_a_tile_is_traced_to_its_place(tiled, N, tile, seed):
    block = Block(run(tiled, Gemm(N=N), TILE=tile, seed=seed), (1, 0))
    for phase in range(-(-N // tile)):
        flow = Flow(block, phase)
        for name, source, top, left in (("As", "A", 0, phase), ("Bs", "B", phase, 1)):
            held = flow.contents(name)
            rows, columns = np.divmod(held.indices, tile) + np.array([[top], [left]]) * tile
            inside = (rows < N) & (columns < N)
            assert (held.origin == np.where(inside, rows * N + columns, NOWHERE)).all()
            assert set(held.source[inside]) == {flow.inputs.index(source)}


def test_a_transposed_element_is_traced_to_the_output():
    result = run(Kernel(TRANSPOSE), Transpose(N=8), TILE=4)
    written = Flow(Block(result, (1, 0)), 0).contents("out")
    assert (written.origin == written.indices % 8 * 8 + written.indices // 8).all()
    assert "in[0][4] to in[3][7]" in draw.tiles(result, block=(1, 0)).alt


def test_a_tile_in_an_array_of_bytes_is_followed():
    declared = "extern __shared__ char raw[]; auto tile = (float(*)[TILE])raw;"
    kernel = edited(Kernel(TRANSPOSE), "__shared__ float tile[TILE][TILE + PAD];", declared)
    assert "in[0][0] to in[31][31]" in draw.tiles(run(kernel, Transpose(N=32), shared_mem=4096)).alt


def test_the_output_is_written_in_the_last_phase(tiled):
    result = run(tiled, Gemm(N=6), TILE=4)
    assert "C: nothing written yet" in draw.tiles(result, phase=0).alt
    last = draw.tiles(result, phase=1).alt
    assert "As: 16 stored, 8 of them filled with 0" in last
    assert "C: 16 elements written" in last


def test_out_of_bounds_reads_are_marked_in_their_phase():
    result = run(warplens.worked("06_2_unguarded_loads"), Gemm(N=80))
    assert "out-of-bounds" not in draw.tiles(result, block=(1, 0), phase=3).alt
    alt = draw.tiles(result, block=(1, 0), phase=4).alt
    assert "B: 48 out-of-bounds reads" in alt and "Bs: 48 of 1,024 from out-of-bounds" in alt


@pytest.mark.parametrize("shift", [-5, 5, 32])
def test_a_request_is_traced_with_and_without_its_out_of_bounds_lanes(shift):
    x = np.ones(32, np.float32)
    kernel = Kernel(GATHER.replace("i * stride", "i + stride"))
    trace = kernel.xray(1, 32, (x, x.copy(), 32, shift), trace=0).trace
    inside = [lane for lane in range(32) if 0 <= lane + shift < 32]
    assert sorted(trace.lineage.copies(4, 1)["origin"] // 4) == list(range(shift, shift + 32))
    assert [lane for e in trace.events if e.array == "x" for lane in e.lanes] == inside


def test_warp_tiles_show_a_warps_part_and_a_lanes_pieces():
    result = run(warplens.worked("08_3_warp_tiles"), Gemm(K=8, block=256, covers=(128, 128)))
    alt = draw.warp_tiles(result, thread=35).alt
    assert "128 × 128; warp 1: 32 × 64; thread 35, lane 3: 4 pieces of 4 × 4" in alt
    with pytest.raises(WarplensError, match="writes no matrix"):
        draw.warp_tiles(gather(1))


def test_footprint_of_a_thread_has_what_its_block_read_for_it(tiled):
    alt = draw.footprint(run(tiled, Gemm(N=8), TILE=4), thread=(1, 2)).alt
    assert "A: reads 2 elements in all; and uses 6 that other threads read" in alt


def test_footprint_of_a_thread_and_of_a_warp(naive):
    result = run(naive, Gemm(N=32), block=(16, 16))
    thread = draw.footprint(result, thread=(3, 5), step=7).alt
    assert all(element in thread for element in ("A[5][7]", "B[7][3]", "C[5][3]"))
    assert "A: reads 64 elements in all. B: reads 512 elements" in draw.footprint(result).alt


def test_threads_without_an_element():
    assert "In block 1, 36 threads have an element and 28 have none" in draw.threads(gather(1)).alt


def test_the_output_map_has_each_state_in_its_place(naive):
    store = "if (row < 48) C[row * N + col] = sum + (row < 16 && col >= 48);"
    picture = draw.output(run(edited(naive, "C[row * N + col] = sum;", store), Gemm(N=64)))
    assert picture.alt == "Map of C: 2,816 right, 1,024 never written, 256 wrong."
    wrong, unwritten = where(picture, palette.FAULT), where(picture, palette.INK)
    assert wrong[0] < unwritten[0] and wrong[1] > unwritten[1]


def test_the_output_map_leaves_the_reason_to_explain(naive):
    wrong = run(edited(naive, "k < N", "k < N - 1"), Gemm(N=16))
    assert "For example" in wrong.verdict
    with without_gists():
        unexplained = run(edited(naive, "k < N", "k < N - 1"), Gemm(N=16))
    assert draw.output(wrong) == draw.output(unexplained)


def test_the_tallest_conflict_and_three_accesses_each_fit_a_small_screen(naive):
    conflict = draw.banks(run(Kernel(TRANSPOSE), Transpose(N=32), block=(32, 32)))
    assert "32-way" in conflict.alt
    for picture in (conflict, draw.sectors(run(naive, Gemm(N=32)))):
        assert picture._repr_mimebundle_()[1]["image/png"]["height"] < 560


def test_barriers_show_both_sides_of_a_race(tiled):
    assert "No race" in draw.barriers(run(tiled, Gemm(N=32))).alt
    picture = draw.barriers(run(edited(tiled, "__syncthreads();", ""), Gemm(N=32)))
    assert all(told in picture.alt for told in (" reads ", " writes ", "No barrier lies between"))


@pytest.mark.parametrize("seed", range(4))
def test_a_race_is_shown_in_the_order_that_does_harm(tiled, seed):
    overwritten = run(edited(tiled, "__syncthreads();", ""), Gemm(N=32), seed=seed)
    assert re.search(r"writes (\S+)\. Line .* reads \1\.", draw.barriers(overwritten).alt)
    too_early = run(edited(Kernel(TRANSPOSE), "__syncthreads();", ""), Transpose(N=32), seed=seed)
    assert re.search(r"reads (\S+)\. Line .* writes \1\.", draw.barriers(too_early).alt)


def test_a_single_phase_is_not_mentioned():
    assert (
        "tile: 16 elements stored."
        in draw.tiles(run(Kernel(TRANSPOSE), Transpose(N=8), TILE=4)).alt
    )


def test_barriers_go_to_the_block_whose_threads_part(tiled):
    kernel = edited(tiled, "__syncthreads();", "if (row < N) __syncthreads();")
    assert "waits at a barrier" in draw.barriers(run(kernel, Gemm(N=40))).alt


def test_traffic_by_array(naive, tiled):
    alt = draw.traffic({"one": run(naive, Gemm(N=32)), "two": run(tiled, Gemm(N=32))}).alt
    assert "one: A read, 32,768 elements, 32 × the array" in alt
    assert "two: A read, 2,048 elements, 2 × the array, 8.19 KB moved" in alt
    assert "75% unused" in draw.traffic(gather(4)).alt


@pytest.mark.parametrize("function", [*EVERY, draw.output, draw.traffic])
def test_a_kernel_that_strays_is_drawn_the_same_each_time_and_small(tiled, function):
    result = run(edited(tiled, "(b_row < N && col < N)", "true"), Gemm(N=20))
    assert result.report.findings
    picture = function(result)
    assert picture == function(result)
    assert Image.open(io.BytesIO(picture.png)).width == 1520
    assert len(picture.png) < 70_000


@pytest.mark.parametrize("function", EVERY)
def test_a_picture_says_what_it_needs(tiled, function):
    with pytest.raises(WarplensError, match="warplens.run"):
        function(tiled)
    with pytest.raises(WarplensError, match="needs a trace"):
        function(run(tiled, Gemm(N=16)).report)


@pytest.mark.parametrize(
    ("function", "options", "saying"),
    [
        (draw.sectors, {"warp": 8}, "no warp 8: they run from 0 to 7"),
        (draw.sectors, {"array": "D"}, "no global access to D. The kernel has: A on line"),
        (draw.banks, {"line": 1}, "no shared access on line 1"),
        (draw.tiles, {"phase": 2}, "no phase 2"),
        (draw.tiles, {"block": (2, 0)}, r"the last is \(1, 1\)"),
        (draw.footprint, {"thread": (0, 16)}, r"the last is \(15, 15\)"),
        (draw.threads, {"array": "As"}, "It touches: A, B, C"),
    ],
)
def test_a_choice_that_the_run_lacks_is_refused(tiled, function, options, saying):
    with pytest.raises(WarplensError, match=saying):
        function(run(tiled, Gemm(N=32)), **options)
