// SwiGLU activation: silu(gate) * up. VEC: four values a thread, loaded as float4.
__device__ float f(float g, float u) { return g / (1.0f + expf(-g)) * u; }
extern "C" __global__ void k(const float* gate, const float* up, float* out, int n) {
    int t = blockIdx.x * blockDim.x + threadIdx.x;
#if VEC
    for (int i = t; i < n / 4; i += gridDim.x * blockDim.x) {
        float4 g = ((const float4*)gate)[i], u = ((const float4*)up)[i];
        ((float4*)out)[i] = make_float4(f(g.x, u.x), f(g.y, u.y), f(g.z, u.z), f(g.w, u.w));
    }
#else
    for (int i = t; i < n; i += gridDim.x * blockDim.x) out[i] = f(gate[i], up[i]);
#endif
}
