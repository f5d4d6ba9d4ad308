// Unrolls the 3 x 3 patches of a padded C x n x n image into a matrix.
// MODE 0: a thread per output. 1: per channel and pixel. 2: per channel and image row.
__device__ float at(const float* in, int n, int c, int y, int x, int q) {
    y += q / 3 - 1, x += q % 3 - 1;
    return y >= 0 && y < n && x >= 0 && x < n ? in[(c * n + y) * n + x] : 0.0f;
}
extern "C" __global__ void k(const float* in, float* out, int n) {
    int t = blockIdx.x * blockDim.x + threadIdx.x;
#if MODE == 0
    out[t] = at(in, n, t / (9 * n * n), t / n % n, t % n, t / (n * n) % 9);
#elif MODE == 1
    int c = t / (n * n), y = t / n % n, x = t % n;
    for (int q = 0; q < 9; q++) out[((c * 9 + q) * n + y) * n + x] = at(in, n, c, y, x, q);
#else
    int c = t / n, y = t % n;
    for (int x = 0; x < n; x++)
        for (int q = 0; q < 9; q++) out[((c * 9 + q) * n + y) * n + x] = at(in, n, c, y, x, q);
#endif
}
