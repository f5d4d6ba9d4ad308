// The persistent kernel on FP16 parts. They hold 11 bits each, as TF32 parts do, in half the bytes.
// So the same buffers hold twice as much of K, and the same twelve wgmmas get through it.
// Launch: BLOCKS blocks of THREADS, SHARED_BYTES dynamic.
#define PREPARED 1
#define HALVES 1    // A, B and the roots of their scales come from 09_9_split_halves.cu
#define BLOCKS 132  // the card's SMs
#define TILE_M 128
#define TILE_N 128
#define BUFFERS 3
#define CONSUMERS (2 * TILE_M)
#define THREADS (CONSUMERS + 32)
#include "09_buffers.cuh"
#define SHARED_BYTES (BUFFERS * BUFFER_BYTES)
static_assert(TILE_N == 128, "TILE_N must be 128, the width of wgmma_halves");

// As wgmma(), but 16 deep. The two zeros say that neither operand is to be transposed.
__device__ void wgmma_halves(float (&d)[64], Descriptor a, Descriptor b, bool add) {
    asm volatile("{ .reg .pred add; setp.ne.b32 add, %64, 0;"
                 "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 "
                 "{" NAMES_64 "}, %65, %66, add, 1, 1, 0, 0; }"
                 : SUMS_64(0) : "r"((int)add), "l"(a), "l"(b) : "memory");
}

__device__ void multiply_halves(float (&partial)[64], const Buffer& buffer, int row) {
    wgmma_fence();
    #pragma unroll
    for (int step = 0; step < TILE_K / 8; step++) {
        wgmma_halves(partial, buffer.A.small_at(step, row), buffer.B.big_at(step), step > 0);
        wgmma_halves(partial, buffer.A.big_at(step, row), buffer.B.small_at(step), true);
    }
    #pragma unroll
    for (int step = 0; step < TILE_K / 8; step++)
        wgmma_halves(partial, buffer.A.big_at(step, row), buffer.B.big_at(step), true);
    wgmma_commit();
    wgmma_wait(partial);
}

// The square roots of the factors that undo a tile's scales. A thread loads those of its two rows,
// and the lanes of a warp share out those of the columns.
struct Roots {
    float of_row[2], of_col[TILE_N / 32];

    __device__ Roots(const float* rows, const float* cols) {
        for (int n = 0; n < 2; n++) of_row[n] = rows[sum_row(2 * n)];
        for (int n = 0; n < TILE_N / 32; n++) of_col[n] = cols[32 * n + threadIdx.x % 32];
    }
    // Both steps go the same way, so neither overflows unless the result does.
    __device__ void unscale(float (&sum)[TILE_N / 2]) const {
        #pragma unroll
        for (int n = 0; n < TILE_N / 2; n++) {
            if (n / 2 % 2) continue;  // sum[n + 2] is in the same column as sum[n]
            float col = __shfl_sync(0xffffffff, of_col[n / 16], sum_col(n) % 32);
            for (int r = 0; r < 2; r++)
                sum[n + 2 * r] = sum[n + 2 * r] * (of_row[r] * col) * (of_row[r] * col);
        }
    }
};

__global__ void __launch_bounds__(THREADS, 1)
gemm_half_split(const float* A, const float* B, const float* roots_A, const float* roots_B,
                float* C, int M, int K, int N) {
    extern __shared__ Buffer buffers[];
    int tiles = ceil_div(M, TILE_M) * ceil_div(N, TILE_N);
    int phases = ceil_div(K, 2 * TILE_K), row = 64 * warpgroup();
    if (threadIdx.x < BUFFERS) buffers[threadIdx.x].init();
    __syncthreads();

    unsigned done = 0;  // phases, counted on from one tile to the next
    if (row < TILE_M) {
        float partial[TILE_N / 2] = {};
        for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
            auto [i, j] = place_of(tile, M, N);
            Roots roots(roots_A + i * TILE_M, roots_B + j * TILE_N);  // early, to hide the latency
            float sum[TILE_N / 2] = {};
            for (int phase = 0; phase < phases; phase++, done++) {
                Buffer& buffer = buffers[done % BUFFERS];
                buffer.full.wait(done / BUFFERS);
                multiply_halves(partial, buffer, row);
                buffer.empty.arrive();
                for (int n = 0; n < TILE_N / 2; n++) sum[n] += partial[n];
            }
            roots.unscale(sum);
            store_tile(C, sum, i * TILE_M, j * TILE_N, M, N);
        }
    } else if (threadIdx.x == CONSUMERS) {
        produce(buffers, A, B, M, N, tiles, phases);
    }
}
