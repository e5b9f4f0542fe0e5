/* Granting bytes to shares, and taking their slack back. */
#include "core/src/memory/usage.h"

/* Negative while an allocation has yet to be settled. */
static ptrdiff_t slack_of(const struct usage_share *share)
{
    assert_locked(share->lock);
    return (ptrdiff_t)share->balance + !share->is_listed;
}

static void set_slack(struct usage_share *share, ptrdiff_t slack, bool is_listed)
{
    assert_locked(share->lock);
    share->is_listed = is_listed;
    share->balance = (size_t)(slack - !is_listed);
}

static void take_slack_back_until(struct usage *usage, size_t granted)
{
    assert_locked(&usage->lock);
    while (usage->listed && usage->granted > granted) {
        struct usage_share *const share = usage->listed;
        usage->listed = share->next_listed;
        word_lock_take(share->lock);
        const ptrdiff_t slack = slack_of(share);
        const ptrdiff_t taken = slack > 0 ? slack : 0;
        usage->granted -= (size_t)taken;
        set_slack(share, slack - taken, false);
        word_lock_drop(share->lock);
    }
}

static void update_peak(struct usage *usage)
{
    take_slack_back_until(usage, usage->peak);
    const size_t granted = usage->granted;
    if (!usage->listed && granted > usage->peak) {
        usage->peak = granted;
    }
}

void usage_share_settle(struct usage_share *share)
{
    struct usage *const usage = share->usage;
    mutex_take(&usage->lock);
    word_lock_take(share->lock);
    const ptrdiff_t slack = slack_of(share);
    if (slack < 0) {
        usage->granted += (size_t)-slack;
        set_slack(share, 0, share->is_listed);
    } else if (slack > 0 && !share->is_listed) {
        share->next_listed = usage->listed;
        usage->listed = share;
        set_slack(share, slack, true);
    }
    word_lock_drop(share->lock);
    update_peak(usage);
    mutex_drop(&usage->lock);
}

void usage_add_buffer(struct usage *usage, size_t bytes)
{
    usage->of_buffers += bytes;
    if (atomic_fetch_add(&usage->granted, bytes) + bytes > usage->peak) {
        mutex_take(&usage->lock);
        update_peak(usage);
        mutex_drop(&usage->lock);
    }
}

void usage_remove_buffer(struct usage *usage, size_t bytes)
{
    usage->granted -= bytes;
    usage->of_buffers -= bytes;
}

size_t usage_now(struct usage *usage)
{
    mutex_take(&usage->lock);
    size_t bytes = usage->granted;
    for (const struct usage_share *share = usage->listed; share; share = share->next_listed) {
        word_lock_take(share->lock);
        bytes -= (size_t)slack_of(share);
        word_lock_drop(share->lock);
    }
    mutex_drop(&usage->lock);
    return bytes;
}

size_t usage_of_blocks(struct usage *usage)
{
    mutex_take(&usage->lock);
    take_slack_back_until(usage, 0);
    const size_t granted = usage->granted;
    mutex_drop(&usage->lock);
    return granted - min_size(granted, usage->of_buffers);
}

void usage_reset_peak(struct usage *usage)
{
    mutex_take(&usage->lock);
    usage->peak = 0;
    update_peak(usage);
    mutex_drop(&usage->lock);
}
