// Damped pendulums stepped by the midpoint rule. MODE 0: sinf. 1: __sinf. 2: double.
#if MODE == 2
typedef double real;
#define SIN sin
#else
typedef float real;
#define SIN(x) (MODE ? __sinf(x) : sinf(x))
#endif
extern "C" __global__ void k(const float* start, float* out, int steps) {
    int t = blockIdx.x * blockDim.x + threadIdx.x;
    real a = 2 * start[t], w = 0, dt = 0.01f, drag = 0.1f;
    for (int s = 0; s < steps; s++) {
        real am = a + dt / 2 * w, wm = w - dt / 2 * (SIN(a) + drag * w);
        a += dt * wm;
        w -= dt * (SIN(am) + drag * wm);
    }
    out[t] = a;
}
