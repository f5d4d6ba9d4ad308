// A 0/1 knapsack for each block, capacities 0 to C - 1. SHARED: where the two table rows live.
extern "C" __global__ void k(const int* weight, const int* value,
                             int* work, int* best, int items) {
#if SHARED
    __shared__ int table[2 * C];
#else
    int* table = work + blockIdx.x * 2 * C;
#endif
    for (int c = threadIdx.x; c < C; c += blockDim.x) table[c] = 0;
    __syncthreads();
    for (int i = 0; i < items; i++) {
        int w = weight[blockIdx.x * items + i] + 1, v = value[blockIdx.x * items + i];
        int *from = table + (i & 1) * C, *to = table + (~i & 1) * C;
        for (int c = threadIdx.x; c < C; c += blockDim.x)
            to[c] = c >= w ? max(from[c], from[c - w] + v) : from[c];
        __syncthreads();
    }
    if (threadIdx.x == 0) best[blockIdx.x] = table[(items & 1) * C + C - 1];
}
