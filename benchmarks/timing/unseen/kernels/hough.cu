// Hough votes for lines through n points, 1024 distances for each angle.
// MODE 0: a thread per point. 1: a block per angle. 2: the same, voting in shared memory.
__device__ int bin(float2 p, int a, int angles) {
    float w = 3.14159265f * a / angles;
    return (int)(512.0f + 700.0f * fmaf(p.x - 0.5f, cosf(w), (p.y - 0.5f) * sinf(w)));
}
extern "C" __global__ void k(const float2* p, int* votes, int n, int angles) {
#if MODE == 0
    int t = blockIdx.x * blockDim.x + threadIdx.x;
    for (int a = 0; a < angles; a++) atomicAdd(&votes[a * 1024 + bin(p[t], a, angles)], 1);
#elif MODE == 1
    for (int i = threadIdx.x; i < n; i += blockDim.x)
        atomicAdd(&votes[blockIdx.x * 1024 + bin(p[i], blockIdx.x, angles)], 1);
#else
    __shared__ int s[1024];
    for (int i = threadIdx.x; i < 1024; i += blockDim.x) s[i] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < n; i += blockDim.x)
        atomicAdd(&s[bin(p[i], blockIdx.x, angles)], 1);
    __syncthreads();
    for (int i = threadIdx.x; i < 1024; i += blockDim.x) votes[blockIdx.x * 1024 + i] += s[i];
#endif
}
