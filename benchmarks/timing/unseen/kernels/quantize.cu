// Quantizes each row to 8 bits with its own scale. MODE 0: a thread per row. 1: a warp. 2: a block.
extern "C" __global__ void k(const float* in, signed char* out, float* scale, int d) {
    int t = blockIdx.x * blockDim.x + threadIdx.x;
    int width = MODE == 0 ? 1 : MODE == 1 ? 32 : blockDim.x, row = t / width, lane = t % width;
    float m = 1e-8f;
    for (int j = lane; j < d; j += width) m = fmaxf(m, fabsf(in[row * d + j]));
#if MODE == 1
    for (int o = 16; o; o /= 2) m = fmaxf(m, __shfl_xor_sync(~0u, m, o));
#elif MODE == 2
    __shared__ float s[1024];
    s[lane] = m;
    __syncthreads();
    for (int o = width / 2; o; o /= 2) {
        if (lane < o) s[lane] = fmaxf(s[lane], s[lane + o]);
        __syncthreads();
    }
    m = s[0];
#endif
    if (lane == 0) scale[row] = m / 127;
    for (int j = lane; j < d; j += width) out[row * d + j] = (int)rintf(in[row * d + j] * 127 / m);
}
