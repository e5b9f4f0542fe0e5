/* Seeded random numbers (SplitMix64), the same on every machine. */
#ifndef TESTS_SUPPORT_RANDOM_H
#define TESTS_SUPPORT_RANDOM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Any `state` is a good seed. */
static inline uint64_t random_next(uint64_t *state)
{
    uint64_t mixed = *state += 0x9E3779B97F4A7C15U;
    mixed = (mixed ^ (mixed >> 30U)) * 0xBF58476D1CE4E5B9U;
    mixed = (mixed ^ (mixed >> 27U)) * 0x94D049BB133111EBU;
    return mixed ^ (mixed >> 31U);
}

/* From 0 to bound - 1; 0 when there is no such number. */
static inline size_t random_below(uint64_t *state, size_t bound)
{
    return bound ? (size_t)(random_next(state) % bound) : 0;
}

/* From low to high, both included. */
static inline size_t random_between(uint64_t *state, size_t low, size_t high)
{
    return low + random_below(state, high - low + 1);
}

static inline bool random_one_in(uint64_t *state, size_t odds)
{
    return random_below(state, odds) == 0;
}

static inline void random_fill(uint64_t *state, uint8_t *to, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += sizeof(uint64_t)) {
        const uint64_t noise = random_next(state);
        memcpy(to + at, &noise, bytes - at < sizeof noise ? bytes - at : sizeof noise);
    }
}

#endif
