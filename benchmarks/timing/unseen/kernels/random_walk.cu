// Random walks on a graph of degree 8; writes each path. STEP_MAJOR is the layout of the paths.
extern "C" __global__ void k(const int* next, int* path, int nodes, int walkers, int steps) {
    int t = blockIdx.x * blockDim.x + threadIdx.x;
    unsigned seed = t * 2654435761u + 1;
    int v = t % nodes;
    for (int s = 0; s < steps; s++) {
        seed = seed * 1664525u + 1013904223u;
        v = next[v * 8 + (seed >> 29)];
        path[STEP_MAJOR ? s * walkers + t : t * steps + s] = v;
    }
}
