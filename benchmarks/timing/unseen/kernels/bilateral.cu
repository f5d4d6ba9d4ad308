// Bilateral filter of radius R with clamped edges. TILED stages a 16 x 16 tile with its halo.
extern "C" __global__ void k(const float* in, float* out, int n) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
#define AT(r, c) in[min(max(r, 0), n - 1) * n + min(max(c, 0), n - 1)]
#if TILED
    __shared__ float t[16 + 2 * R][16 + 2 * R];
    for (int r = threadIdx.y; r < 16 + 2 * R; r += 16)
        for (int c = threadIdx.x; c < 16 + 2 * R; c += 16)
            t[r][c] = AT((int)blockIdx.y * 16 + r - R, (int)blockIdx.x * 16 + c - R);
    __syncthreads();
#define PIXEL(r, c) t[threadIdx.y + R + r][threadIdx.x + R + c]
#else
#define PIXEL(r, c) AT(y + r, x + c)
#endif
    float centre = PIXEL(0, 0), sum = 0, total = 0;
    for (int r = -R; r <= R; r++)
        for (int c = -R; c <= R; c++) {
            float v = PIXEL(r, c), d = v - centre;
            float w = expf(-0.05f * (r * r + c * c) - 8.0f * d * d);
            sum += w * v;
            total += w;
        }
    out[y * n + x] = sum / total;
}
