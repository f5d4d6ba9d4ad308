// Shared buffers for operands that 09_4_split_operands.cu has prepared.
#pragma once
#include "09_split_tiles.cuh"

// What a block needs for one phase, and the barriers that guard it.
struct __align__(128) Buffer {
    SplitTile<TILE_M> A;
    SplitTile<TILE_N> B;
    Barrier full, empty;

    __device__ void init() {
        full.init(1);
        empty.init(2 * TILE_M);  // every thread that multiplies
        fence_async_proxy();
    }
    // Starts to copy a phase of the tiles that 09_4_split_operands.cu wrote for C's tile (i, j).
    __device__ void fill(const float* split_A, const float* split_B, int i, int j, int phase,
                         int phases) {
        full.arrive_and_expect(sizeof A + sizeof B);
        bulk_copy(A, ((const SplitTile<TILE_M>*)split_A)[(size_t)i * phases + phase], full);
        bulk_copy(B, ((const SplitTile<TILE_N>*)split_B)[(size_t)j * phases + phase], full);
    }
};
#define BUFFER_BYTES (8 * TILE_K * (TILE_M + TILE_N) + 128)

// The producer of a persistent block. It runs ahead from each of the block's tiles into the next.
__device__ void produce(Buffer* buffers, const float* split_A, const float* split_B, int M, int N,
                        int tiles, int phases) {
    unsigned done = 0;
    for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
        auto [i, j] = place_of(tile, M, N);
        for (int phase = 0; phase < phases; phase++, done++) {
            Buffer& buffer = buffers[done % BUFFERS];
            if (done >= BUFFERS) buffer.empty.wait(done / BUFFERS - 1);
            buffer.fill(split_A, split_B, i, j, phase, phases);
        }
    }
}

// partial = this warpgroup's 64 rows of the buffer's A, times its B. The small products go
// first: the tensor core truncates as it adds, which costs less while the sum is small.
__device__ void multiply(float (&partial)[TILE_N / 2], const Buffer& buffer, int row) {
    wgmma_fence();
    #pragma unroll
    for (int step = 0; step < TILE_K / 8; step++) {
        wgmma(partial, buffer.A.small_at(step, row), buffer.B.big_at(step), step > 0);
        wgmma(partial, buffer.A.big_at(step, row), buffer.B.small_at(step), true);
    }
    #pragma unroll
    for (int step = 0; step < TILE_K / 8; step++)
        wgmma(partial, buffer.A.big_at(step, row), buffer.B.big_at(step), true);
    wgmma_commit();
    wgmma_wait(partial);
}
