// CT backprojection of a sinogram (A angles, 2n bins). TABLE keeps sines in shared memory.
extern "C" __global__ void k(const float* sino, float* out, int n) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
#if TABLE
    __shared__ float sn[A], cs[A];
    for (int a = threadIdx.y * blockDim.x + threadIdx.x; a < A; a += blockDim.x * blockDim.y)
        sn[a] = sinf(a * (3.14159265f / A)), cs[a] = cosf(a * (3.14159265f / A));
    __syncthreads();
#endif
    float sum = 0;
    for (int a = 0; a < A; a++) {
#if TABLE
        float s = sn[a], c = cs[a];
#else
        float s = sinf(a * (3.14159265f / A)), c = cosf(a * (3.14159265f / A));
#endif
        float p = (x - n / 2) * c + (y - n / 2) * s + n;
        int b = (int)p;
        sum += (b + 1 - p) * sino[a * 2 * n + b] + (p - b) * sino[a * 2 * n + b + 1];
    }
    out[y * n + x] = sum / A;
}
