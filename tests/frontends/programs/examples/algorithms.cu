// Thrust's and CUB's algorithms beside the standard library's, on enough elements for several blocks.
#include <thrust/binary_search.h>
#include <thrust/copy.h>
#include <thrust/device_vector.h>
#include <thrust/extrema.h>
#include <thrust/merge.h>
#include <thrust/partition.h>
#include <thrust/sort.h>
#include <thrust/unique.h>

#include <algorithm>
#include <cub/device/device_histogram.cuh>
#include <numeric>
#include <vector>

using Host = std::vector<int>;
using Device = thrust::device_vector<int>;
int failures;

void expect(const char* name, const Host& right, const Device& got) {
    Host copy(got.size());
    thrust::copy(got.begin(), got.end(), copy.begin());
    printf("%s: %s\n", name, copy == right ? "right" : "WRONG");
    failures += copy != right;
}

struct IsOdd {
    __host__ __device__ bool operator()(int x) const { return x & 1; }
};
struct ByTens {
    __host__ __device__ bool operator()(int a, int b) const { return a / 10 < b / 10; }
};

#define ALL(x) x.begin(), x.end()

int main() {
    Host h(20000), r;
    for (size_t i = 0; i < h.size(); ++i) h[i] = i * 2654435761u % 997;
    Device d(ALL(h)), out(h.size()), more(h.size());

    r = h, std::exclusive_scan(ALL(h), r.begin(), 5), thrust::exclusive_scan(ALL(d), out.begin(), 5);
    expect("exclusive_scan", r, out);
    expect("max_element", {int(std::max_element(ALL(h)) - h.begin())}, Device(1, thrust::max_element(ALL(d)) - d.begin()));
    expect("find", {int(std::find(ALL(h), 5) - h.begin())}, Device(1, thrust::find(ALL(d), 5) - d.begin()));
    r.erase(std::copy_if(ALL(h), r.begin(), IsOdd()), r.end());
    expect("copy_if", r, Device(out.begin(), thrust::copy_if(ALL(d), out.begin(), IsOdd())));
    std::stable_partition(ALL(h), IsOdd()), thrust::stable_partition(ALL(d), IsOdd());
    expect("stable_partition", h, d);
    std::stable_sort(ALL(h), ByTens()), thrust::stable_sort(ALL(d), ByTens());
    expect("merge sort", h, d);
    std::sort(ALL(h)), thrust::sort(ALL(d));
    expect("radix sort", h, d);

    Host sums(997), counts(997), places;
    for (int x : h) sums[x] += x, counts[x] += 1, places.push_back(std::lower_bound(ALL(h), x) - h.begin());
    expect("reduce_by_key", sums, Device(out.begin(), thrust::reduce_by_key(ALL(d), d.begin(), more.begin(), out.begin()).second));
    thrust::lower_bound(ALL(d), ALL(d), out.begin());
    expect("lower_bound", places, out);

    Device bins(997), merged(2 * h.size());
    void* scratch = nullptr;
    for (size_t bytes, turn = 0; turn < 2; ++turn) {
        cub::DeviceHistogram::HistogramEven(scratch, bytes, d.data().get(), bins.data().get(), 998, 0, 997, 20000);
        cudaMalloc(&scratch, bytes);
    }
    expect("histogram", counts, bins);
    r.resize(merged.size()), std::merge(ALL(h), ALL(h), r.begin()), thrust::merge(ALL(d), ALL(d), merged.begin());
    expect("merge", r, merged);
    h.erase(std::unique(ALL(h)), h.end());
    expect("unique", h, Device(d.begin(), thrust::unique(ALL(d))));
    return failures;
}
