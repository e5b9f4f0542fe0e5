/* Finds conflicting accesses with no order between them, byte for byte.
   The host counts as one thread: once any thread has waited for work, all later calls follow it. */
#include "tests/standin/src/memory.h"
#include "tests/standin/src/work.h"

struct access {
    struct span span; /* of physical keys */
    TAILQ_ENTRY(access) link;
    uint64_t epoch;
    const char *name;
};

/* Who makes a new access. */
struct accessor {
    const struct fifo *fifo; /* NULL: the host */
    uint64_t own_epoch;      /* how much of its own fifo comes before it */
    const char *name, *verb;
};

static void drop(struct history *history, struct access *access)
{
    spans_remove(&history->spans, &access->span);
    TAILQ_REMOVE(&history->by_age, access, link);
    private_free(access, sizeof *access);
}

static void erase(struct history *history, uintptr_t start, uintptr_t end)
{
    for (struct access *old = spans_first(history->spans, start, end); old;
         old = spans_first(history->spans, start, end)) {
        if (old->span.start < start && old->span.end > end) {
            struct access *rest = private_alloc(sizeof *rest);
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

static void remember(struct fifo *fifo, const standin_range *range, const char *name)
{
    struct history *history = range->mode & STANDIN_WRITE ? &fifo->writes : &fifo->reads;
    for (struct piece piece = piece_start(range); piece_next(&piece);) {
        erase(history, piece.key, piece.key + piece.bytes);
        struct access *access = private_alloc(sizeof *access);
        *access = (struct access){.span = {.start = piece.key, .end = piece.key + piece.bytes},
                                  .epoch = fifo->issued,
                                  .name = name};
        spans_insert(&history->spans, &access->span);
        TAILQ_INSERT_TAIL(&history->by_age, access, link);
    }
    fifo->last_access = fifo->issued;
}

/* The function may block until the host has seen other work finish, which orders the two. */
static bool is_behind_host_function(const struct fifo *fifo, const struct access *access)
{
    return fifo->done < fifo->last_host_function && access->epoch > fifo->last_host_function;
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
                       const struct fifo *other, uint64_t known)
{
    for (struct piece piece = piece_start(range); piece_next(&piece);) {
        const struct access *write = find_newer(&other->writes, &piece, known);
        const struct access *found = write;
        if (!found && (range->mode & STANDIN_WRITE))
            found = find_newer(&other->reads, &piece, known);
        if (!found || (other != who->fifo && is_behind_host_function(other, found)))
            continue;
        const uintptr_t skipped = found->span.start > piece.key ? found->span.start - piece.key : 0;
        violation("race: %s on %s %p %s %p with no order after the %s by %s on stream %p",
                  who->name, who->fifo ? "stream" : "host thread",
                  who->fifo ? (void *)who->fifo->handle : (void *)this_thread(), who->verb,
                  as_pointer(piece.address + skipped), write ? "write" : "read", found->name,
                  (void *)other->handle);
        return true;
    }
    return false;
}

static void check(const struct accessor *who, const standin_range *range)
{
    for (size_t i = 0; fifo_at(i); i++) {
        const struct fifo *other = fifo_at(i);
        uint64_t known = 0;
        if (who->fifo)
            known = other == who->fifo ? who->own_epoch : clock_at(&who->fifo->clock, i);
        if (known < other->last_access && other->observed < other->last_access &&
            races_with(who, range, other, known))
            return;
    }
}

void race_record(struct fifo *fifo, const struct op *op)
{
    /* A kernel's ranges may overlap each other; those of a copy or a batch may not. */
    const uint64_t own =
        op->kind == OP_KERNEL ? fifo->issued : fifo->issued - 1 - op->batch_position;
    for (size_t i = 0; i < op->range_count; i++) {
        const standin_range *range = &op->ranges[i];
        if (!range->mode)
            continue;
        const char *verb = range->mode & STANDIN_WRITE ? "writes" : "reads";
        check(&(struct accessor){fifo, own, op->name, verb}, range);
        /* Pageable memory is done with when the call returns. */
        if (!op_is_pageable(op, i))
            remember(fifo, range, op->name);
    }
}

void race_check(const struct fifo *fifo, const standin_range *range, const char *verb)
{
    check(&(struct accessor){fifo, fifo ? fifo->issued : 0, this_thread()->call, verb}, range);
}

void race_forget(const standin_range *range)
{
    for (struct piece piece = piece_start(range); piece_next(&piece);) {
        for (size_t i = 0; fifo_at(i); i++) {
            erase(&fifo_at(i)->reads, piece.key, piece.key + piece.bytes);
            erase(&fifo_at(i)->writes, piece.key, piece.key + piece.bytes);
        }
    }
}

static void prune(struct history *history, uint64_t observed)
{
    while (!TAILQ_EMPTY(&history->by_age) && TAILQ_FIRST(&history->by_age)->epoch <= observed)
        drop(history, TAILQ_FIRST(&history->by_age));
}

void race_prune(struct fifo *fifo)
{
    prune(&fifo->reads, fifo->observed);
    prune(&fifo->writes, fifo->observed);
}
