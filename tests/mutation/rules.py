"""What the mutation tool removes, and where it looks. test_rules.py keeps these up to date."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Part:
    """`least` is the fewest sites that it may have. Lower it only when such code is removed."""

    globs: tuple[str, ...]
    least: int


def words(text: str) -> list[str]:
    return text.split()


PARTS = {
    "core": Part(("core/src/order/*", "core/src/memory/*", "core/src/api/*/*"), 77),
    "async": Part(("plugins/flow/async/**/*",), 98),
    "sync": Part(("plugins/flow/sync/*",), 2),
    "pool": Part(("plugins/strategy/pool/*",), 30),
    "cuda": Part(("plugins/backend/cuda/*", "plugins/support/staging/*"), 12),
}

# A call of one of these is left out, and counts as having succeeded.
CALLS = words("""
    timeline_wait fence_wait fence_poll wait_for_whole_stream follow_former_thread
    timeline_enter_thread stream_wait stream_synchronize event_synchronize
    follow_earlier_users event_has_ended StreamWaitEvent StreamSynchronize EventSynchronize

    event_record EventRecord fence_record records_include timeline_record_pending
    timeline_record_last timeline_advance timeline_advance_and_record timeline_next_fence
    timeline_mark timeline_mark_vouched timeline_begin_collective timeline_begin_capture
    timeline_end_capture timeline_set_fast_path_key context_refresh

    fences_add add_fence block_add_fences block_export_fences
    take_over_fences answers_wait_for wait_for_gpu wait_for

    wait_for_fences await_writers_unlocking hazards_gather hazards_record hazards_append
    forget_renewable
    hazards_supersede hazards_collect hazards_finish fences_add_all record_pending record_transfer
    move_to_index leave_unlisted add_wait mark_stream fixes_mark_streams fixes_assume_used
    fixes_write_through_unlocking publish publish_postponed publish_slowly publish_replica
    publish_address_writes publish_later transfers_overtake choose_path
""")

# Macros whose second argument names the operation that they call.
MACROS = ("GPUBUF_STRATEGY_CALL", "STRATEGY_CALL", "CUDA_CALL", "BACKEND")

# An update of one of these sets of bytes, by one of these functions, is left out.
SETS = ("stale", "written", "migrated")
SET_UPDATES = ("ranges_add", "ranges_remove", "ranges_clear")

# An assignment to one of these is left out. It stores a fence, or changes a cached conclusion.
STORES = words("""
    fence ticket one fences many fast_path_key
    written only_current_copy no_wait_modes no_wait_timeline
""")
