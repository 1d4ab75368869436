/* One decoding step's attention in fp32, read straight from the pool. GROUP and FEATURES are set when compiling. */
#include <math.h>
#include <stdint.h>
#include <stdlib.h>

#define AHEAD 6 /* keys; a row's slots are scattered, so the processor cannot guess the next */
#define LINE 16 /* floats */

/* The GROUP queries that share a key head, over the keys in these slots. */
static void attend(const float *restrict queries, const float *restrict keys, const float *restrict values,
                   const int64_t *restrict slots, int64_t count, float scale, float *restrict scores,
                   float *restrict results) {
    for (int64_t key = 0; key < count; key++) {
        int64_t upcoming = slots[key + AHEAD < count ? key + AHEAD : key] * FEATURES;
        for (int feature = 0; feature < FEATURES; feature += LINE) {
            __builtin_prefetch(keys + upcoming + feature);
            __builtin_prefetch(values + upcoming + feature, 0, 2);
        }
        const float *features = keys + slots[key] * FEATURES;
        for (int query = 0; query < GROUP; query++) {
            float product = 0;
#pragma omp simd reduction(+ : product)
            for (int feature = 0; feature < FEATURES; feature++)
                product += queries[query * FEATURES + feature] * features[feature];
            scores[query * count + key] = scale * product;
        }
    }
    float totals[GROUP];
    for (int query = 0; query < GROUP; query++) {
        float *own = scores + query * count;
        float peak = own[0];
        float total = 0;
        for (int64_t key = 0; key < count; key++) peak = own[key] > peak ? own[key] : peak;
        /* Smaller weights would give subnormal products, which are very slow. */
        for (int64_t key = 0; key < count; key++) total += own[key] = expf(own[key] < peak - 50 ? -50 : own[key] - peak);
        totals[query] = total;
    }
    float sums[GROUP][FEATURES] = {{0}};
    for (int64_t key = 0; key < count; key++) {
        const float *features = values + slots[key] * FEATURES;
        for (int query = 0; query < GROUP; query++)
            for (int feature = 0; feature < FEATURES; feature++)
                sums[query][feature] += scores[query * count + key] * features[feature];
    }
    for (int query = 0; query < GROUP; query++)
        for (int feature = 0; feature < FEATURES; feature++)
            results[query * FEATURES + feature] = sums[query][feature] / totals[query];
}

/* Queries and results are [row, head, GROUP, FEATURES], and the pool is [head, room, FEATURES].
   A row reads from slots[starts[row]] up to the next row's start: at least one, and at most `longest`. */
void paged_attention(const float *queries, const float *keys, const float *values, const int64_t *slots,
                     const int64_t *starts, float *results, int64_t rows, int64_t heads, int64_t room, int64_t longest,
                     float scale) {
#pragma omp parallel
    {
        float *scores = malloc(sizeof(float) * GROUP * longest);
#pragma omp for collapse(2) schedule(dynamic, 8)
        for (int64_t head = 0; head < heads; head++)
            for (int64_t row = 0; row < rows; row++) {
                int64_t own = (row * heads + head) * GROUP * FEATURES;
                int64_t pool = head * room * FEATURES;
                attend(queries + own, keys + pool, values + pool, slots + starts[row], starts[row + 1] - starts[row],
                       scale, scores, results + own);
            }
        free(scores);
    }
}
