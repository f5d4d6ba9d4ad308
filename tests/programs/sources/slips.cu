/* Each comment gives the cause of its line's finding or advice, and some of its words. */
#include <cstdio>
#include <vector>
#define CHECK(call) do { cudaError_t error = (call); if (error) printf("error %d\n", error); } while (0)
struct Holder { int* values; };
__global__ void a(int* x) { x[threadIdx.x] += 1; } // not_filled: first 400. The result is copied out
__global__ void b(int* x) { x[threadIdx.x] += 1; } // not_filled: Line 11 then uses the result
__global__ void c(int* x) { x[threadIdx.x] += 1; } // not_filled: Line 12 then uses the result
__global__ void d(int* x) { x[threadIdx.x] += 1; } // not_filled: Line 13 then uses the result
__global__ void sum(int* x, int* total) { atomicAdd(total, x[threadIdx.x]); }
__global__ void gather(int* x, int* out) { out[x[threadIdx.x] & 1] = 1; }
__global__ void branch(int* x, int* out) { if (x[threadIdx.x] > 9) out[threadIdx.x] = 1; }
__global__ void show(int* x) { printf("%d\n", x[120]); }
__global__ void stale(Holder* h) { h->values[0] = 1; } // use_after_free: freed them
__global__ void set(int* x) { x[threadIdx.x] = 1; }
__global__ void other(int* x) { x[threadIdx.x] = 2; }
__global__ void up_to(int* x, int n) { x[n] = 1; } // index_out_of_bounds: `x[128]`
__global__ void never(int* x) { x[threadIdx.x] += 1; } // not_filled: does not clear memory
__global__ void peek(int* x) { printf("%d\n", x[110]); } // not_filled: `x[110]`
int host[128];

int* padded() {
    int* x;
    cudaMalloc(&x, sizeof host);
    cudaMemcpy(x, host, 100 * sizeof(int), cudaMemcpyHostToDevice);
    cudaMemset(x + 127, 0, sizeof(int));
    return x;
}

void fetch(int to[128], int* from) {
    size_t bytes = sizeof(to);
    cudaMemcpy(to, from, bytes, cudaMemcpyDeviceToHost); // size_of_pointer: only 8 bytes
}

int main() {
    int *x, *out, *huge;
    cudaMalloc(&out, sizeof host), cudaMemset(out, 0, sizeof host);
    a<<<1, 128>>>(x = padded());
    sum<<<1, 128>>>(x, out);
    cudaMemcpy(host, out, sizeof(int), cudaMemcpyDeviceToHost);
    b<<<1, 128>>>(x = padded());
    gather<<<1, 128>>>(x, out);
    c<<<1, 128>>>(x = padded());
    branch<<<1, 128>>>(x, out);
    d<<<1, 128>>>(x = padded());
    show<<<1, 1>>>(x);
    peek<<<1, 1>>>(padded());

    Holder *holder, freed = {x};
    cudaMalloc(&holder, sizeof freed), cudaMemcpy(holder, &freed, sizeof freed, cudaMemcpyDefault);
    cudaFree(x);
    stale<<<1, 1>>>(holder);
    for (int n = 120; n <= 128; n++) up_to<<<1, 1>>>(out, n);

    cudaMalloc(&huge, size_t(1) << 50); // bad_argument: no room
    cudaMalloc(&huge, 512);
    CHECK(cudaMalloc(&huge, size_t(1) << 50)); // bad_argument: no room
    CHECK(cudaMalloc(&x, 512));
    set<<<1, 2048>>>(out); // bad_argument: 2048 threads
    CHECK(cudaGetLastError());
    other<<<1, 128>>>(out);
    set<<<1, 128>>>(x);
    set<<<1, 4096>>>(x); // bad_argument: nothing checked
    set<<<1, 128>>>(x);

    const float half = 0.5f;
    cudaMemset(out, -1.0f, 512); // filled_by_byte: A float there is nan
    cudaMemset(out, half, 512); // filled_by_byte: each byte to 0
    cudaMemset(out, 1, 512); // filled_by_byte: 16,843,009
    CHECK(cudaMemsetAsync(out, 0x7fffffff, 512)); // filled_by_byte: an int -1
    cudaMemset((void*)out, 0, sizeof out); // size_of_pointer: `sizeof(out)`
    fetch(host, out);
    std::vector<int> list(128);
    cudaMemcpy(out, list.data(), sizeof(list), cudaMemcpyDefault); // size_of_pointer: the vector
    cudaMemcpy(host, out, sizeof(int*), cudaMemcpyDefault); // size_of_pointer: `sizeof(int*)`
    cudaMemcpy(out, &list, 32, cudaMemcpyDefault); // copy_at_variable: Pass `list.data()`
    int* results = host;
    cudaMemcpy(out, (void*)&results, 16, cudaMemcpyDefault); // copy_at_variable: pointer itself
    cudaHostRegister(host + 64, 256, 0);
    cudaHostRegister(host, 512, 0); // registered_twice: overlaps the 256 bytes
    cudaMemcpy(out, host, 512, cudaMemcpyDefault);
    cudaMemcpy(out, host + 64, 260, cudaMemcpyDefault); // copy_past_allocation: 256 bytes registered
    cudaHostUnregister(host + 64);
    cudaMalloc((int**)out, 512); // device_pointer_on_host: which the host cannot reach
    for (int frame = 0; frame < 3; frame++) cudaMalloc(&x, 512); // leak_in_loop: 1,536 bytes
    never<<<1, 128>>>(x);
    int* few;
    cudaMallocManaged(&few, 100); // host_past_allocation: up to byte 396
    for (int i = 0; i < 100; i++) few[i] = i;
    cudaMallocHost(&few, 8); // host_past_allocation: up to byte 8
    few[2] = 1, cudaFreeHost(few);
    cudaMallocHost(&x, 512);
    delete[] x; // freed_as_host_memory: gives pinned memory to `delete[]`
}
