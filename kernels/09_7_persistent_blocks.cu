// Persistent blocks: one block per SM takes tile after tile. Its producer fetches the next tile's
// operands while the last tile is stored.
// Launch: BLOCKS blocks of THREADS, SHARED_BYTES dynamic.
#define PREPARED 1  // A and B come from 09_4_split_operands.cu
#define BLOCKS 132  // the card's SMs
#define TILE_M 128
#define TILE_N 128
#define BUFFERS 3
#define CONSUMERS (2 * TILE_M)
#define THREADS (CONSUMERS + 32)
#include "09_buffers.cuh"
#define SHARED_BYTES (BUFFERS * BUFFER_BYTES)

__global__ void __launch_bounds__(THREADS, 1)
gemm_persistent_blocks(const float* A, const float* B, float* C, int M, int K, int N) {
    extern __shared__ Buffer buffers[];
    int tiles = ceil_div(M, TILE_M) * ceil_div(N, TILE_N);
    int phases = ceil_div(K, TILE_K), row = 64 * warpgroup();
    if (threadIdx.x < BUFFERS) buffers[threadIdx.x].init();
    __syncthreads();

    unsigned done = 0;  // phases, counted on from one tile to the next
    if (row < TILE_M) {
        float partial[TILE_N / 2] = {};
        for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
            auto [i, j] = place_of(tile, M, N);
            float sum[TILE_N / 2] = {};
            for (int phase = 0; phase < phases; phase++, done++) {
                Buffer& buffer = buffers[done % BUFFERS];
                buffer.full.wait(done / BUFFERS);
                multiply(partial, buffer, row);
                buffer.empty.arrive();
                for (int n = 0; n < TILE_N / 2; n++) sum[n] += partial[n];
            }
            store_tile(C, sum, i * TILE_M, j * TILE_N, M, N);
        }
    } else if (threadIdx.x == CONSUMERS) {
        produce(buffers, A, B, M, N, tiles, phases);
    }
}
