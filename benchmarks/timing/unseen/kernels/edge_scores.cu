// Sampled dense product: for each edge, the dot product of its two ends' feature rows.
// LANES threads share an edge.
extern "C" __global__ void k(const int2* edge, const float* x, float* out, int d) {
    int t = blockIdx.x * blockDim.x + threadIdx.x;
    int e = t / LANES, lane = t % LANES;
    const float *a = x + edge[e].x * d, *b = x + edge[e].y * d;
    float sum = 0;
    for (int j = lane; j < d; j += LANES) sum += a[j] * b[j];
    for (int o = LANES / 2; o; o /= 2) sum += __shfl_down_sync(~0u, sum, o);
    if (lane == 0) out[e] = sum;
}
