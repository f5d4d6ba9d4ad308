// Bilinear resize of an RGBA float image from s x s to n x n. VEC: a pixel is one float4 load.
extern "C" __global__ void k(const float* in, float* out, int s, int n) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= n || y >= n) return;
    float u = x * (s - 1.0f) / n, v = y * (s - 1.0f) / n;
    int p = (int)v * s + (int)u;
    u -= floorf(u), v -= floorf(v);
    float a = (1 - u) * (1 - v), b = u * (1 - v), c = (1 - u) * v, d = u * v;
#if VEC
    const float4* q = (const float4*)in + p;
    float4 A = q[0], B = q[1], C = q[s], D = q[s + 1];
    ((float4*)out)[y * n + x] = make_float4(
        a * A.x + b * B.x + c * C.x + d * D.x, a * A.y + b * B.y + c * C.y + d * D.y,
        a * A.z + b * B.z + c * C.z + d * D.z, a * A.w + b * B.w + c * C.w + d * D.w);
#else
    for (int j = 0; j < 4; j++)
        out[(y * n + x) * 4 + j] = a * in[p * 4 + j] + b * in[(p + 1) * 4 + j]
                                 + c * in[(p + s) * 4 + j] + d * in[(p + s + 1) * 4 + j];
#endif
}
