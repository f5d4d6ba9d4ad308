// Greatest common divisors of pairs. MODE 0: Euclid. 1: the binary method. 2: 64-bit Euclid.
extern "C" __global__ void k(const int2* pair, int* out) {
    int t = blockIdx.x * blockDim.x + threadIdx.x;
#if MODE == 1
    unsigned a = pair[t].x + 1, b = pair[t].y + 1;
    int shift = __ffs(a | b) - 1;
    a >>= __ffs(a) - 1;
    while (b) {
        b >>= __ffs(b) - 1;
        unsigned low = min(a, b);
        b = max(a, b) - low;
        a = low;
    }
    out[t] = a << shift;
#else
#if MODE == 2
    long long a = pair[t].x + 1, b = pair[t].y + 1, r;
#else
    unsigned a = pair[t].x + 1, b = pair[t].y + 1, r;
#endif
    while (b) r = a % b, a = b, b = r;
    out[t] = a;
#endif
}
