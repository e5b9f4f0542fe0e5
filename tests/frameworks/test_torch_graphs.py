"""Private pools: graphs that allocate, MemPool, and mode="reduce-overhead"."""

import ctypes
import threading
import time

import pytest
import torch
from torch._inductor import cudagraph_trees
from torch_support import (
    MIB,
    block,
    check_snapshot,
    drawn_blocks,
    extent,
    overlap,
    pattern,
    reserved_here,
    room_for,
    settle,
)


def capture(work, pool=None):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool):
        result = work()
    return graph, result


def pool_of(tensor):
    segment = drawn_blocks(check_snapshot())[tensor.data_ptr()]["segment"]
    return tuple(segment["segment_pool_id"])


@pytest.mark.pluggable
def test_a_graph_keeps_its_temporaries_to_itself():
    source = block(4 * MIB)
    graph, result = capture(lambda: source.clone().clone().clone())
    torch.cuda.empty_cache()
    bystanders = [pattern(4 * MIB, 9).cuda() for _ in range(6)]
    for seed in (1, 2):
        source.copy_(pattern(4 * MIB, seed))
        graph.replay()
        assert result.cpu().equal(pattern(4 * MIB, seed))
    assert all(each.cpu().equal(pattern(4 * MIB, 9)) for each in bystanders)


@pytest.mark.pluggable
def test_a_graph_reuses_its_memory_and_gives_it_back():
    source = block(24 * MIB)
    before = reserved_here()

    def chain():
        result = source
        for _ in range(20):
            result = result.clone()
        return result

    graph, result = capture(chain)
    assert 48 * MIB <= reserved_here() - before < 5 * 24 * MIB
    source.copy_(pattern(24 * MIB))
    graph.replay()
    del graph
    settle()
    assert result.cpu().equal(pattern(24 * MIB))
    result = None
    settle()
    assert reserved_here() == before


@pytest.mark.pluggable
def test_a_graph_allocates_on_the_streams_that_it_forks():
    source, side = pattern(MIB, 1).cuda(), torch.cuda.Stream()
    doomed = [block(MIB)]

    def fork_and_join():
        first = source.clone()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            theirs = first.clone().clone()
        first.record_stream(side)
        del first
        doomed.clear()  # An ordinary tensor may be freed in a capture.
        ours = source.clone()
        torch.cuda.current_stream().wait_stream(side)
        return theirs, ours

    graph, results = capture(fork_and_join)
    source.copy_(pattern(MIB, 2))
    graph.replay()
    assert all(each.cpu().equal(pattern(MIB, 2)) for each in results)


@pytest.mark.pluggable
def test_graphs_share_a_pool():
    source = pattern(24 * MIB).cuda()
    first, middle = capture(lambda: source.clone().clone())
    before = reserved_here()
    second, last = capture(middle.clone, pool=first.pool())
    assert reserved_here() == before  # It took the first graph's temporary.
    first.replay()
    del first
    settle()
    second.replay()
    assert last.cpu().equal(pattern(24 * MIB))


@pytest.mark.pluggable
def test_other_threads_allocate_as_usual_during_a_capture():
    source, made = pattern(MIB).cuda(), []
    graph = torch.cuda.CUDAGraph()

    def allocate_elsewhere():
        with torch.cuda.stream(torch.cuda.Stream(priority=-1)):
            made.append(block(MIB))

    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        temporary = extent(source.clone())
        thread = threading.Thread(target=allocate_elsewhere)
        thread.start()
        thread.join()
        result = source.clone()
    graph.replay()
    assert result.cpu().equal(pattern(MIB)) and not overlap(temporary, extent(made[0]))


def test_running_out_in_a_capture_leaves_it_whole():
    source = pattern(MIB).cuda()

    def ask_too_much():
        with pytest.raises(torch.OutOfMemoryError):
            block(1 << 40)
        return source.clone()

    graph, result = capture(ask_too_much)
    graph.replay()
    assert result.cpu().equal(pattern(MIB))


def test_a_snapshot_names_a_graphs_pool():
    source = block(3 * MIB)
    graph, result = capture(source.clone)
    assert pool_of(result) == graph.pool() and pool_of(source) == (0, 0)
    alone = torch.cuda.memory_snapshot(graph.pool())
    assert sum(each["requested_size"] for each in alone) == result.nbytes


def test_a_mem_pool_keeps_its_memory_until_it_ends(same):
    before = torch.cuda.memory_reserved()
    pool, inner = torch.cuda.MemPool(), torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        same(users_inside=pool.use_count())
        kept, freed = block(1000), extent(block(30 * MIB))
        with torch.cuda.use_mem_pool(inner):
            block_in_inner = block(100)
    same(users_after=pool.use_count())
    assert (pool_of(kept), pool_of(block_in_inner)) == (pool.id, inner.id)
    torch.cuda.empty_cache()
    assert sum(each["total_size"] for each in pool.snapshot()) >= 30 * MIB
    assert not overlap(freed, extent(block(30 * MIB)))
    with torch.cuda.use_mem_pool(pool):
        assert overlap(freed, extent(block(30 * MIB)))
    del kept, block_in_inner, pool, inner
    settle()
    assert torch.cuda.memory_reserved() == before


@pytest.mark.gpubuf_only
def test_a_pool_may_end_while_another_thread_allocates_from_it(standin):
    """The stock allocator keeps its lock while it waits, and so would make this thread wait too."""
    before, made = torch.cuda.memory_reserved(), []
    side, pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
    with torch.cuda.stream(side):
        standin.stall(side.cuda_stream)
        standin.launch(side.cuda_stream, writes=[extent(block(40 * MIB))])
    thread = threading.Thread(target=lambda: made.append(block(30 * MIB)))
    with room_for(0):
        torch._C._cuda_beginAllocateToPool(0, pool)
        standin.reset_counters()
        thread.start()
        while thread.is_alive() and not standin.host_waits():
            time.sleep(0.001)
        torch._C._cuda_endAllocateToPool(0, pool)
        torch._C._cuda_releasePool(0, pool)
        was_waiting = not made
        standin.release(side.cuda_stream)
        thread.join()
    assert was_waiting and pool_of(made.pop()) == pool
    settle()
    assert torch.cuda.memory_reserved() == before


class CountingAllocator:
    """An allocator of the user's own for a MemPool, as NCCL's would be."""

    def __init__(self):
        driver = ctypes.CDLL("libcuda.so.1")
        self.live = {}

        @ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)
        def allocate(size):
            address = ctypes.c_void_p()
            driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size))
            self.live[address.value] = size
            return address.value

        @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
        def free(address):
            del self.live[address]
            driver.cuMemFree_v2(ctypes.c_void_p(address))

        self.callbacks = allocate, free
        addresses = (
            ctypes.cast(each, ctypes.c_void_p).value for each in self.callbacks
        )
        self.allocator = torch._C._cuda_customAllocator(*addresses)


def test_a_mem_pool_takes_memory_from_its_own_allocator(same):
    source, before = CountingAllocator(), torch.cuda.memory_allocated()
    pool = torch.cuda.MemPool(source.allocator)
    with torch.cuda.use_mem_pool(pool):
        kept = pattern(4 * MIB).cuda()
    kept.record_stream(torch.cuda.Stream())
    assert kept.data_ptr() in source.live and pool_of(kept) == pool.id
    assert kept.clone().cpu().equal(pattern(4 * MIB))
    same(taken=list(source.live.values()), more=torch.cuda.memory_allocated() - before)
    del kept
    settle()
    del pool
    settle()
    assert not source.live


def test_a_mem_pool_need_not_split(same):
    pool = torch.cuda.MemPool(no_split=True)
    with torch.cuda.use_mem_pool(pool):
        kept = [block(4 * MIB) for _ in range(2)]
    same(blocks=[len(each["blocks"]) for each in pool.snapshot()], kept=len(kept))


@pytest.mark.parametrize("no_split", [False, True])
def test_a_mem_pool_may_serve_when_memory_runs_out(no_split):
    pool = torch.cuda.MemPool(use_on_oom=True, no_split=no_split)
    with torch.cuda.use_mem_pool(pool):
        spare = extent(block(40 * MIB))
    settle()
    with room_for(0):
        borrowed = block(40 * MIB)
        assert extent(borrowed) == spare
        with pytest.raises(torch.OutOfMemoryError):
            block(40 * MIB)
    del borrowed


def graphed(function, source):
    """What mode="reduce-overhead" wraps around a compiled function, here one that only copies."""
    run = cudagraph_trees.cudagraphify_impl(
        lambda inputs: function(inputs.pop()),
        [source],
        static_input_idxs=(0,),  # Any other input would be copied by a kernel.
        device_index=0,
        is_backward=False,
        is_inference=True,
        stack_traces=[None] * len(function(source)),
    )
    return lambda: run([source])


def test_a_tree_of_graphs_restores_its_pool_for_a_new_branch(same):
    first, second = block(2 * MIB), block(2 * MIB)
    trunk = graphed(lambda x: (x.clone().clone(), x.clone()), first)
    left = graphed(lambda x: (x.clone().clone(),), second)
    right = graphed(lambda x: (x.clone().clone().clone(), x.clone()), second)
    try:
        for step, branch in enumerate([left] * 3 + [right] * 3 + [left, right]):
            torch.compiler.cudagraph_mark_step_begin()
            first.copy_(pattern(2 * MIB, step))
            second.copy_(pattern(2 * MIB, step + 50))
            kept, dropped = trunk()
            del dropped
            results = branch()
            assert kept.cpu().equal(pattern(2 * MIB, step))
            assert all(
                each.cpu().equal(pattern(2 * MIB, step + 50)) for each in results
            )
            check_snapshot()
            del kept, results
        restores = cudagraph_trees.get_manager(0).debug_checkpointing_counter
        assert restores > 0
        same(restores=restores)
    finally:
        cudagraph_trees.reset_cudagraph_trees()


def test_reduce_overhead_records_and_replays(same, kernels_run):
    compiled = torch.compile(lambda x: x * 2 + 1, mode="reduce-overhead")
    try:
        for step in range(4):
            result = compiled(torch.full((1000,), float(step)).cuda())
            assert not kernels_run or result.cpu().eq(2 * step + 1).all()
        manager = cudagraph_trees.get_manager(0)
        assert manager.path_state == cudagraph_trees.ExecutionState.EXECUTION
        same(graphs=len(list(manager.get_roots())))
    finally:
        torch.compiler.reset()
