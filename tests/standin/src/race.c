/* Finds conflicting accesses with no order between them, byte for byte.
   The host counts as one thread: once any thread has waited for work, all later calls follow it. */
#include "queue.h"
#include "region.h"

struct access {
    struct span span; /* of physical keys */
    TAILQ_ENTRY(access) link;
    uint64_t epoch;
    const char *name;
};

/* Who makes a new access. */
struct accessor {
    const struct lane *lane; /* NULL: the host */
    uint64_t own_epoch;      /* how much of its own lane comes before it */
    const char *name, *verb;
};

static void drop(struct history *history, struct access *access)
{
    spans_remove(&history->spans, &access->span);
    TAILQ_REMOVE(&history->by_age, access, link);
    heap_free(access, sizeof *access);
}

static void erase(struct history *history, uintptr_t start, uintptr_t end)
{
    for (struct access *old = spans_first(history->spans, start, end); old;
         old = spans_first(history->spans, start, end)) {
        if (old->span.start < start && old->span.end > end) {
            struct access *rest = heap_alloc(sizeof *rest);
            *rest = *old;
            rest->span.start = end;
            old->span.end = start;
            spans_insert(&history->spans, &rest->span);
            TAILQ_INSERT_AFTER(&history->by_age, old, rest, link);
        } else if (old->span.start < start) {
            old->span.end = start;
        } else if (old->span.end > end) {
            old->span.start = end;
        } else {
            drop(history, old);
        }
    }
}

static void remember(struct lane *lane, const standin_range *range, const char *name)
{
    struct history *history = range->mode & STANDIN_WRITE ? &lane->writes : &lane->reads;
    for (struct piece piece = piece_start(range); piece_next(&piece);) {
        erase(history, piece.key, piece.key + piece.bytes);
        struct access *access = heap_alloc(sizeof *access);
        *access = (struct access){.span = {.start = piece.key, .end = piece.key + piece.bytes},
                                  .epoch = lane->issued,
                                  .name = name};
        spans_insert(&history->spans, &access->span);
        TAILQ_INSERT_TAIL(&history->by_age, access, link);
    }
    lane->last_access = lane->issued;
}

static const struct access *find_newer(const struct history *history, const struct piece *piece,
                                       uint64_t epoch)
{
    const uintptr_t end = piece->key + piece->bytes;
    const struct access *access = spans_first(history->spans, piece->key, end);
    while (access && access->epoch <= epoch)
        access = spans_first(history->spans, access->span.end, end);
    return access;
}

static bool races_with(const struct accessor *who, const standin_range *range,
                       const struct lane *other, uint64_t known)
{
    for (struct piece piece = piece_start(range); piece_next(&piece);) {
        const struct access *write = find_newer(&other->writes, &piece, known);
        const struct access *found = write;
        if (!found && (range->mode & STANDIN_WRITE))
            found = find_newer(&other->reads, &piece, known);
        if (!found)
            continue;
        const uintptr_t skipped = found->span.start > piece.key ? found->span.start - piece.key : 0;
        violation("race: %s on %s %p %s %p with no order after the %s by %s on stream %p",
                  who->name, who->lane ? "stream" : "host thread",
                  who->lane ? (void *)who->lane->handle : (void *)this_thread(), who->verb,
                  as_pointer(piece.address + skipped), write ? "write" : "read", found->name,
                  (void *)other->handle);
        return true;
    }
    return false;
}

static void check(const struct accessor *who, const standin_range *range)
{
    for (size_t i = 0; lane_at(i); i++) {
        const struct lane *other = lane_at(i);
        uint64_t known = 0;
        if (who->lane)
            known = other == who->lane ? who->own_epoch : clock_at(&who->lane->clock, i);
        if (known < other->last_access && other->observed < other->last_access &&
            races_with(who, range, other, known))
            return;
    }
}

void race_record(struct lane *lane, const struct op *op)
{
    /* A kernel's ranges may overlap each other; those of a copy or a batch may not. */
    const uint64_t own =
        op->kind == OP_KERNEL ? lane->issued : lane->issued - 1 - op->batch_position;
    for (size_t i = 0; i < op->range_count; i++) {
        const standin_range *range = &op->ranges[i];
        if (!range->mode)
            continue;
        const char *verb = range->mode & STANDIN_WRITE ? "writes" : "reads";
        check(&(struct accessor){lane, own, op->name, verb}, range);
        /* Pageable memory is done with when the call returns. */
        if (!op_is_pageable(op, i))
            remember(lane, range, op->name);
    }
}

void race_check(const struct lane *lane, const standin_range *range, const char *verb)
{
    check(&(struct accessor){lane, lane ? lane->issued : 0, this_thread()->call, verb}, range);
}

void race_forget(const standin_range *range)
{
    for (struct piece piece = piece_start(range); piece_next(&piece);) {
        for (size_t i = 0; lane_at(i); i++) {
            erase(&lane_at(i)->reads, piece.key, piece.key + piece.bytes);
            erase(&lane_at(i)->writes, piece.key, piece.key + piece.bytes);
        }
    }
}

static void prune(struct history *history, uint64_t observed)
{
    while (!TAILQ_EMPTY(&history->by_age) && TAILQ_FIRST(&history->by_age)->epoch <= observed)
        drop(history, TAILQ_FIRST(&history->by_age));
}

void race_prune(struct lane *lane)
{
    prune(&lane->reads, lane->observed);
    prune(&lane->writes, lane->observed);
}
