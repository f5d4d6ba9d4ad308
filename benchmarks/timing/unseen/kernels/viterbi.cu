// Viterbi scores: a block per sequence, a thread per state.
// MODE 0: transitions read from global memory. 1: from shared memory. 2: from padded shared memory.
extern "C" __global__ void k(const float* move, const float* emit,
                             const int* seen, float* out, int len) {
    __shared__ float score[2][S];
    int j = threadIdx.x;
#if MODE
    __shared__ float m[S][S + MODE - 1];
    for (int i = 0; i < S; i++) m[i][j] = move[i * S + j];
#define MOVE(i) m[j][i]
#else
#define MOVE(i) move[j * S + i]
#endif
    score[0][j] = 0;
    __syncthreads();
    for (int t = 0; t < len; t++) {
        float best = -1e30f;
        for (int i = 0; i < S; i++) best = fmaxf(best, score[t & 1][i] - MOVE(i));
        score[~t & 1][j] = best - emit[seen[blockIdx.x * len + t] * S + j];
        __syncthreads();
    }
    out[blockIdx.x * S + j] = score[len & 1][j];
}
