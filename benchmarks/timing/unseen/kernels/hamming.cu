// The least Hamming distance from each 256-bit descriptor to m others.
// MODE 0: a thread per query. 1: with shared tiles. 2: a warp per query.
extern "C" __global__ void k(const unsigned* train, int* out, int m) {
    const unsigned* query = train + m * 8;  // the queries follow the m others
    int t = blockIdx.x * blockDim.x + threadIdx.x;
    int i = MODE == 2 ? t / 32 : t, best = 256;
    unsigned q[8];
    for (int w = 0; w < 8; w++) q[w] = query[i * 8 + w];
#if MODE == 1
    __shared__ unsigned tile[128 * 8];
    for (int base = 0; base < m; base += 128) {
        for (int j = threadIdx.x; j < 1024; j += blockDim.x) tile[j] = train[base * 8 + j];
        __syncthreads();
        for (int j = 0; j < 128; j++) {
            int d = 0;
            for (int w = 0; w < 8; w++) d += __popc(q[w] ^ tile[j * 8 + w]);
            best = min(best, d);
        }
        __syncthreads();
    }
#else
    for (int j = MODE ? t % 32 : 0; j < m; j += MODE ? 32 : 1) {
        int d = 0;
        for (int w = 0; w < 8; w++) d += __popc(q[w] ^ train[j * 8 + w]);
        best = min(best, d);
    }
#endif
    if (MODE == 2)
        for (int o = 16; o; o /= 2) best = min(best, __shfl_down_sync(~0u, best, o));
    if (MODE != 2 || t % 32 == 0) out[i] = best;
}
