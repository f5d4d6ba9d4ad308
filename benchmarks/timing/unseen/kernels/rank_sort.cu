// Sorts by counting: each thread counts the keys that come before its own. TILED stages the keys.
extern "C" __global__ void k(const float* in, float* out, int n) {
    int t = blockIdx.x * blockDim.x + threadIdx.x;
    float mine = in[t];
    int rank = 0;
#if TILED
    __shared__ float s[1024];
    for (int base = 0; base < n; base += blockDim.x) {
        s[threadIdx.x] = in[base + threadIdx.x];
        __syncthreads();
        for (int j = 0; j < blockDim.x; j++) rank += s[j] < mine || (s[j] == mine && base + j < t);
        __syncthreads();
    }
#else
    for (int j = 0; j < n; j++) rank += in[j] < mine || (in[j] == mine && j < t);
#endif
    out[rank] = mine;
}
