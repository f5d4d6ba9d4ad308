// The full Haar wavelet transform of signals of length N.
// SHARED: a block per signal. Otherwise a thread per signal with a local array.
extern "C" __global__ void k(const float* in, float* out) {
#if SHARED
    __shared__ float s[2][N];
    int base = blockIdx.x * N, p = 0;
    for (int i = threadIdx.x; i < N; i += blockDim.x) s[0][i] = in[base + i];
    __syncthreads();
    for (int h = N / 2; h; h /= 2, p ^= 1) {
        for (int i = threadIdx.x; i < h; i += blockDim.x) {
            float a = s[p][2 * i], b = s[p][2 * i + 1];
            s[p ^ 1][i] = 0.5f * (a + b);
            out[base + h + i] = 0.5f * (a - b);
        }
        __syncthreads();
    }
    if (threadIdx.x == 0) out[base] = s[p][0];
#else
    int base = (blockIdx.x * blockDim.x + threadIdx.x) * N;
    float s[N];
    for (int i = 0; i < N; i++) s[i] = in[base + i];
    for (int h = N / 2; h; h /= 2)
        for (int i = 0; i < h; i++) {
            float a = s[2 * i], b = s[2 * i + 1];
            s[i] = 0.5f * (a + b);
            out[base + h + i] = 0.5f * (a - b);
        }
    out[base] = s[0];
#endif
}
