// Integrates sampled data by the trapezoid rule into one sum.
// MODE 0: an atomic per thread. 1: an atomic per warp.
extern "C" __global__ void k(const float* f, float* total, int n) {
    int t = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = 0;
    for (int i = t; i < n; i += gridDim.x * blockDim.x) sum += 0.5f * (f[i] + f[i + 1]);
#if MODE
    for (int o = 16; o; o /= 2) sum += __shfl_down_sync(~0u, sum, o);
    if (t % 32) return;
#endif
    atomicAdd(total, sum / n);
}
