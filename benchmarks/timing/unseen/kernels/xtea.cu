// XTEA encryption of 64-bit blocks. Each thread takes PER adjacent blocks.
extern "C" __global__ void k(const uint2* in, const unsigned* key, uint2* out) {
    int t = blockIdx.x * blockDim.x + threadIdx.x;
    for (int i = t * PER; i < (t + 1) * PER; i++) {
        unsigned a = in[i].x, b = in[i].y, sum = 0;
        const int unroll = UNROLL;
#pragma unroll unroll
        for (int r = 0; r < 32; r++) {
            a += (((b << 4) ^ (b >> 5)) + b) ^ (sum + key[sum & 3]);
            sum += 0x9E3779B9u;
            b += (((a << 4) ^ (a >> 5)) + a) ^ (sum + key[(sum >> 11) & 3]);
        }
        out[i] = make_uint2(a, b);
    }
}
