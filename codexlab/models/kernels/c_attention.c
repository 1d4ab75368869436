/* A decode step's attention in fp32, read straight from the KV cache. GROUP and FEATURES are set when compiling. */
#include <math.h>
#include <stdint.h>
#include <stdlib.h>

#define PREFETCH_KEYS 6 /* a row's slots are scattered, so the processor cannot guess the next */
#define CACHE_LINE_FLOATS 16

/* Attend from the GROUP queries that share a key head to the keys in these slots. A softcap of 0 stands for none. */
static void attend(const float *restrict queries, const float *restrict keys, const float *restrict values,
                   const int64_t *restrict slots, int64_t count, const float *sinks, float scale, float softcap,
                   float *restrict scores, float *restrict results) {
    /* Score each key against each query. */
    for (int64_t key = 0; key < count; key++) {
        int64_t upcoming = slots[key + PREFETCH_KEYS < count ? key + PREFETCH_KEYS : key] * FEATURES;
        for (int feature = 0; feature < FEATURES; feature += CACHE_LINE_FLOATS) {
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
    if (softcap)
        for (int64_t index = 0; index < GROUP * count; index++)
            scores[index] = softcap * tanhf(scores[index] / softcap);
    /* Turn the scores into unnormalised softmax weights, in place. */
    float totals[GROUP];
    for (int query = 0; query < GROUP; query++) {
        float *weights = scores + query * count;
        float peak = sinks[query];
        for (int64_t key = 0; key < count; key++) peak = weights[key] > peak ? weights[key] : peak;
        /* Smaller weights would give subnormal products, which are very slow. */
        float total = expf(fmaxf(sinks[query] - peak, -50));
        for (int64_t key = 0; key < count; key++) {
            weights[key] = expf(fmaxf(weights[key] - peak, -50));
            total += weights[key];
        }
        totals[query] = total;
    }
    /* Sum the values by those weights, and normalise. */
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

/* Queries and results are [row, head, GROUP, FEATURES], keys and values are [head, cache_size, FEATURES], and sinks are
   [head, GROUP]. A row reads from slots[starts[row]] up to the next row's start: from one to `max_keys`. */
void paged_attention(const float *queries, const float *keys, const float *values, const float *sinks,
                     const int64_t *slots, const int64_t *starts, float *results, int64_t rows, int64_t heads,
                     int64_t cache_size, int64_t max_keys, float scale, float softcap) {
#pragma omp parallel
    {
        float *scores = malloc(sizeof(float) * GROUP * max_keys);
#pragma omp for collapse(2) schedule(dynamic, 8)
        for (int64_t head = 0; head < heads; head++)
            for (int64_t row = 0; row < rows; row++) {
                int64_t query_offset = (row * heads + head) * GROUP * FEATURES;
                int64_t head_offset = head * cache_size * FEATURES;
                attend(queries + query_offset, keys + head_offset, values + head_offset, slots + starts[row],
                       starts[row + 1] - starts[row], sinks + head * GROUP, scale, softcap, scores,
                       results + query_offset);
            }
        free(scores);
    }
}
