#include <packhash/core.h>

int main() {
    return packhash_compute_buckets(1e6, 512) > 0 ? 0 : 1;
}
