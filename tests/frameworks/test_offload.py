"""gpubuf.torch.offload. Numbers are compared on the CPU, and on a GPU where kernels run. The
stand-in shows the rest: order, by layers that only copy; bytes moved; and room for activations."""

import collections
import copy
import gc
import io
import json
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gpubuf
import pytest
import safetensors.torch
import torch
import transformers
from gpubuf.torch import UnsupportedError, offload
from torch import nn

MIB = 1 << 20
# These do not depend on who allocates, so one run is enough.
once = pytest.mark.gpubuf_only


@pytest.fixture(autouse=True)
def tidy():
    torch.manual_seed(0)
    yield
    gc.collect()
    torch.cuda.empty_cache()
    with gpubuf.Runtime.shared() as runtime:
        runtime.trim()


@pytest.fixture(params=["cpu", "cuda"])
def device(request, kernels_run):
    if request.param == "cuda" and not kernels_run:
        pytest.skip("the stand-in computes nothing")
    return request.param


def plain_and_offloaded(model, device, **options):
    model.eval()
    return copy.deepcopy(model).to(device), offload(model, device, **options)


def assert_same(found, expected):
    # Room for activations turns off the fused attention of torch.nn.
    if expected.is_cuda:
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    else:
        assert found.equal(expected)


def gpt2():
    sizes = {"n_layer": 2, "n_embd": 32, "n_head": 2, "vocab_size": 64}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    return transformers.GPT2LMHeadModel(config)


def llama():
    config = transformers.LlamaConfig(
        num_hidden_layers=2,
        hidden_size=32,
        intermediate_size=48,
        num_attention_heads=2,
        vocab_size=64,
    )
    return transformers.LlamaForCausalLM(config)


def t5():
    config = transformers.T5Config(
        num_layers=1,
        d_model=32,
        d_ff=48,
        d_kv=8,
        num_heads=2,
        vocab_size=64,
        decoder_start_token_id=0,
    )
    return transformers.T5ForConditionalGeneration(config)


class Table(nn.Module):
    """Gives out its own weight, or a view of it."""

    def __init__(self, *shape):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(shape))

    def forward(self, rows=None):
        return self.weight if rows is None else self.weight[:rows]


class Habits(nn.Module):
    """What models do with their weights besides calling the module that has them."""

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(0.5))
        self.nothing = nn.Parameter(torch.empty(0))
        self.positions, self.bias = Table(9, 8), Table(8)
        self.encode, self.decode = nn.Linear(8, 6), nn.Linear(6, 8)
        self.decode.weight = nn.Parameter(self.encode.weight.data.t())
        self.twice = nn.ModuleList([nn.Linear(8, 8)] * 2)
        self.listed = nn.ParameterList([torch.randn(8, 16)[:, ::2]])
        self.normed = nn.utils.parametrizations.weight_norm(nn.Linear(8, 8))
        self.never = nn.Linear(8, 8)

    def forward(self, x):
        x = x * self.scale + self.positions(x.shape[1]) + self.bias()
        x = self.decode(self.encode.forward(x.to(self.encode.weight.dtype)))
        for layer in self.twice:
            x = layer(x)
        first, second = self.twice[0].weight.chunk(2)
        x = x @ torch.cat([second, first]).T + self.encode.weight.T.reshape(-1)[3]
        return self.normed(x @ self.listed[0])


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(8, 2)

    def forward(self, x):
        query, key, value = (x.transpose(0, 1) for _ in range(3))
        return self.attention(query, key, value)[0]


class Recurrent(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0]


MODELS = {
    "habits": Habits,
    "attention": Attention,
    "encoder": lambda: nn.TransformerEncoder(
        nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2
    ),
    "recurrent": lambda: Recurrent(8, 4, 2),
    "convolution": lambda: nn.Sequential(nn.Conv1d(5, 4, 3), nn.BatchNorm1d(4)),
}


@once
@pytest.mark.parametrize("name", MODELS)
def test_results_equal_the_plain_models(name, device):
    plain, offloaded = plain_and_offloaded(MODELS[name](), device)
    x = torch.randn(3, 5, 8)
    with torch.no_grad():
        expected = plain(x.to(device))
    for mode in (torch.inference_mode, torch.no_grad, torch.enable_grad):
        with mode():
            assert_same(offloaded(x), expected)


@once
@pytest.mark.parametrize("make", [gpt2, llama, t5])
def test_generate(make, device):
    plain, offloaded = plain_and_offloaded(make(), device)
    prompt = torch.randint(1, 64, (2, 5)).to(offloaded.device)
    options = {"max_new_tokens": 4, "do_sample": False, "pad_token_id": 0}
    options |= {"return_dict_in_generate": True, "output_logits": True}
    expected, found = (m.generate(prompt, **options) for m in (plain, offloaded))
    assert_same(torch.stack(found.logits), torch.stack(expected.logits))
    assert found.sequences.equal(expected.sequences)


@once
def test_weights_from_safetensors_files(tmp_path, device):
    plain = gpt2().eval()
    plain.save_pretrained(tmp_path, max_shard_size="100KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    with torch.device("meta"):
        empty = gpt2().eval()
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    prompt = torch.randint(64, (2, 5))
    with torch.no_grad():
        expected = plain.to(device)(prompt.to(device)).logits
    for model in (offload(empty, device, weights=tmp_path), offload(loaded, device)):
        assert_same(model(prompt).logits, expected)


@once
def test_files_saved_with_or_without_the_head(tmp_path):
    plain, prompt = gpt2().eval(), torch.randint(64, (2, 5))
    for saved, loaded in ((plain.transformer, plain), (plain, plain.transformer)):
        saved.save_pretrained(tmp_path / type(saved).__name__)
        with torch.device("meta"):
            empty = type(loaded)(plain.config).eval()
        offload(empty, "cpu", weights=tmp_path / type(saved).__name__)
        assert empty(prompt)[0].equal(loaded(prompt)[0])


@once
def test_tensors_in_containers_go_to_the_device():
    class Echo(nn.Linear):
        def forward(self, batch):
            return batch

    model, x = offload(Echo(1, 1)), torch.ones(1)
    for batch, key in (
        ([x], 0),
        (collections.namedtuple("Batch", "x")(x), 0),
        ({"x": x}, "x"),
        (collections.OrderedDict(x=x), "x"),
        (transformers.BatchEncoding({"x": x}), "x"),
    ):
        moved = model(batch)
        assert type(moved) is type(batch)
        assert moved[key].is_cuda and batch[key] is x


@once
def test_files_that_do_not_fit_the_model(tmp_path):
    good = {"weight": torch.ones(2, 3), "bias": torch.ones(2)}
    safetensors.torch.save_file(
        {"weight": good["weight"]}, tmp_path / "part.safetensors"
    )
    safetensors.torch.save_file(
        good | {"bias": torch.ones(3)}, tmp_path / "other.safetensors"
    )
    (tmp_path / "cut.bin").write_bytes(safetensors.torch.save(good)[:-4])
    (tmp_path / "config.json").write_text(json.dumps({"layers": 1}))
    model = nn.Linear(3, 2, device="meta")
    for name, error, message in (
        ("part.safetensors", ValueError, "lacks bias"),
        ("other.safetensors", ValueError, r"bias has the shape \(3,\)"),
        ("cut.bin", ValueError, "not a whole safetensors file"),
        ("config.json", ValueError, "not an index"),
        ("absent", FileNotFoundError, "absent"),
    ):
        with pytest.raises(error, match=message):
            offload(model, "cpu", weights=tmp_path / name)
    with pytest.raises(ValueError, match="weight is on the meta device"):
        offload(model, "cpu")


@once
def test_it_still_looks_like_a_model():
    plain, model = plain_and_offloaded(nn.Sequential(nn.Linear(3, 2)), "cpu")
    assert isinstance(model[0].weight, nn.Parameter)
    assert "0.weight" in repr(model[0].weight)
    assert model.to("cpu").float() is model
    saved = io.BytesIO()
    torch.save(model.state_dict(), saved)
    saved.seek(0)
    assert torch.load(saved)["0.weight"].equal(plain[0].weight)
    assert model[0].bias.tolist() == plain[0].bias.tolist()
    with torch.autocast("cpu"):
        assert model(torch.ones(3)).dtype == torch.bfloat16


@once
@pytest.mark.filterwarnings("error:Dynamo")
def test_the_compiler_leaves_it_alone():
    plain, model = plain_and_offloaded(nn.Sequential(nn.Linear(3, 2), nn.ReLU()), "cpu")
    graphs = []
    compiled = torch.compile(
        model, backend=lambda graph, _: graphs.append(graph) or graph
    )
    assert compiled(torch.ones(3)).equal(plain(torch.ones(3)))
    assert not graphs


@once
def test_what_cannot_be_offloaded_is_left_as_it_was():
    class Packed(nn.Parameter):
        pass

    def having(weight):
        return nn.ParameterDict({"weight": weight})

    for part, message in (
        (torch.jit.script(nn.Linear(2, 2)), "1 is TorchScript"),
        (nn.LazyLinear(2), "1.weight has no shape"),
        (having(nn.Parameter(torch.eye(2).to_sparse())), "1.weight is sparse"),
        (having(Packed(torch.eye(2))), "1.weight is a Packed"),
        (offload(nn.Linear(2, 2), "cpu"), "offloaded already"),
    ):
        model = nn.Sequential(nn.Linear(2, 2), part)
        with pytest.raises(UnsupportedError, match=message):
            offload(model, "cpu")
        assert type(model[0].weight) is nn.Parameter


@once
def test_what_an_offloaded_model_cannot_do(tmp_path):
    plain, model = plain_and_offloaded(nn.Linear(2, 2), "cpu")
    x = torch.ones(2)
    for call, message in (
        (lambda: model(torch.ones(2, requires_grad=True)), "no gradients"),
        (model.half, "moved or converted"),
        (lambda: model.weight.mul_(2), "read-only"),
        (lambda: model.weight.data[0].zero_(), "read-only"),
        (lambda: setattr(model.bias, "data", x), "read-only"),
        (lambda: copy.deepcopy(model), "copied or pickled"),
        (lambda: torch.jit.trace(model, x), "trace"),
        (model.weight.data_ptr, "address"),
    ):
        with pytest.raises(UnsupportedError, match=message):
            call()
    with pytest.raises(RuntimeError, match="read-only"):
        model.load_state_dict(plain.state_dict())
    assert model(x).equal(plain(x))
    with pytest.raises(UnsupportedError, match="no gradients"):
        model.requires_grad_()(x)


@once
def test_a_module_that_changes_its_own_weight_stops_for_good():
    class Clamped(nn.Linear):
        def forward(self, x):
            self.weight.data.clamp_(0, 1)

    for module in (Clamped(2, 2), nn.Embedding(2, 9, max_norm=0.1)):
        offload(module, "cpu")
        for _ in range(2):
            with pytest.raises(UnsupportedError, match="changes its weight"):
                module(torch.tensor([1]))


class Copies(nn.Module):
    """Each layer's result is a copy of its weight, which the stand-in makes, and checks for races."""

    class Layer(Table):
        def forward(self):
            return self.weight.clone()

    def __init__(self, layers=8, mib=2):
        super().__init__()
        self.layers = nn.ModuleList(self.Layer(mib * MIB // 4) for _ in range(layers))
        self.expected = [layer.weight.detach().clone() for layer in self.layers]

    def forward(self, skip=()):
        return {i: layer() for i, layer in enumerate(self.layers) if i not in skip}

    def check(self, results):
        assert all(self.expected[i].equal(found.cpu()) for i, found in results.items())


@pytest.mark.parametrize("page_lock", [True, False])
def test_order_holds_while_weights_come_and_go(page_lock):
    model = offload(Copies(), limit=8 * MIB, page_lock=page_lock)
    streams = [torch.cuda.current_stream(), torch.cuda.Stream()]
    passes = []
    for number in range(7):
        with torch.cuda.stream(streams[number % 3 == 2]):
            passes.append(model(skip=[3, 4] if number == 4 else []))
    torch.cuda.synchronize()
    for results in passes:
        model.check(results)
    # Pageable weights are fetched ahead by a thread, which a busy machine may run late.
    for _ in range(200):
        stats = gpubuf.torch.stats(model)
        if stats["bytes_fetched_ahead_used"]:
            break
        model.check(model())
    assert stats["bytes_fetched_ahead_used"] > 0
    assert stats["device_reserved_peak"] <= 8 * MIB
    assert stats["bytes_to_host"] == 0


def test_threads_share_a_model():
    model = offload(Copies(), limit=8 * MIB)

    def serve(stream):
        with torch.cuda.stream(stream):
            for _ in range(3):
                model.check(model())

    with ThreadPoolExecutor() as threads:
        list(threads.map(serve, [None, None, torch.cuda.Stream()]))


@once
def test_a_weight_stays_for_as_long_as_a_view_of_it_lives():
    model = nn.ModuleList([Table(MIB // 2), Copies(layers=4)])
    expected = model[0].weight.detach().clone()
    table, others = offload(model, limit=6 * MIB)
    for rows in (None, 1000):
        kept = table(rows)
        others.check(others())
        assert kept.cpu().equal(expected[:rows])
        handles = gpubuf.torch.stats(model)["buffers_live"]
        del kept
        assert gpubuf.torch.stats(model)["buffers_live"] == handles - 1
    kept = table(1000)
    del model, table, others
    gc.collect()
    assert kept.cpu().equal(expected[:1000])


@once
def test_tied_and_unused_weights_cost_nothing():
    model = nn.Sequential(nn.Embedding(512, 512), nn.Linear(512, 512, bias=False))
    model[1].weight = model[0].weight
    model[1].unused = nn.Linear(512, 512)
    offload(model, limit="8MiB")(torch.tensor([1]))
    assert gpubuf.torch.stats(model)["bytes_to_device"] == MIB


@once
def test_mapped_weights_are_not_copied(tmp_path):
    model = Copies()
    safetensors.torch.save_file(model.state_dict(), tmp_path / "model.safetensors")
    model.load_state_dict(
        safetensors.torch.load_file(tmp_path / "model.safetensors"), assign=True
    )
    offload(model, limit=8 * MIB)
    assert gpubuf.torch.stats(model)["host_reserved"] == 0
    for _ in range(4):
        model.check(model())


def warm_upload(model, *inputs):
    for _ in range(5):
        model(*inputs)
    before = gpubuf.torch.stats(model)["bytes_to_device"]
    for _ in range(2):
        model(*inputs)
    return (gpubuf.torch.stats(model)["bytes_to_device"] - before) / 2


@once
@pytest.mark.parametrize("fits", [8, 16, 20])
def test_a_warm_pass_uploads_little_more_than_does_not_fit(fits):
    layers, layer_bytes = 24, 2 * MIB
    model = nn.Sequential(
        *(nn.Linear(1024, 1024, dtype=torch.half) for _ in range(layers))
    )
    offload(model, limit=fits * layer_bytes)
    uploaded = warm_upload(model, torch.ones(4, 1024, dtype=torch.half)) / layer_bytes
    # Three layers' room is for transfers, and the biases take a mapping of that size too.
    assert layers - fits <= uploaded <= layers - fits + 4.1


@once
@pytest.mark.parametrize(
    ("words", "is_tied", "limit", "slots"),
    [(64, True, 12 * MIB, 3), (12288, True, 22 * MIB, 3), (12288, False, 36 * MIB, 8)],
)
def test_a_language_model_runs_in_part_of_its_size(words, is_tied, limit, slots):
    sizes = {"n_layer": 6, "n_embd": 256, "n_head": 2, "n_positions": 8}
    config = transformers.GPT2Config(
        **sizes, vocab_size=words, tie_word_embeddings=is_tied
    )
    model = transformers.GPT2LMHeadModel(config).eval()
    total = sum(parameter.nbytes for parameter in model.parameters())
    offload(model, limit=limit)
    # A slot for transfers has 1 MiB, as the layers' largest weights do, and a mapping has two.
    uploaded = warm_upload(model, torch.ones(1, 4, dtype=torch.long))
    assert uploaded <= total - limit + (slots + 2) * MIB


def test_weights_give_way_to_activations(standin):
    class Hungry(Copies):
        def forward(self, mib):
            results = {0: self.layers[0]()}
            for layer in self.layers[1:]:
                layer()
            return results, torch.empty(mib * MIB, dtype=torch.uint8, device="cuda")

    model = offload(Hungry(layers=24, mib=4))
    standin.take_memory(0, torch.cuda.mem_get_info()[0] - 96 * MIB)
    try:
        for mib in (0, 0, 56, 56, 0):
            model.check(model(mib)[0])
        # 96 MiB of weights. The headroom, the activations and room for transfers leave them half or more.
        torch.cuda.empty_cache()
        assert warm_upload(model, 0) <= 48 * MIB
        with pytest.raises(RuntimeError, match="CUDA out of memory"):
            model(200)
        model.check(model(0)[0])
    finally:
        standin.take_memory(0, 0)


@once
def test_a_module_that_cannot_fit_is_named():
    model = nn.ModuleDict({"large": nn.Linear(1024, 1024)})
    model = offload(model, limit="2MiB")["large"]
    with pytest.raises(gpubuf.OutOfMemoryError, match="weights of large.*4 MiB needed"):
        model(torch.ones(1024))


@once
@pytest.mark.devices(2)
def test_another_device():
    model = offload(Copies(layers=3), "cuda:1", limit=4 * MIB)
    results = model()
    assert results[0].device == torch.device("cuda:1")
    model.check(results)


@once
def test_streams_that_cannot_be_followed():
    model = offload(Copies(layers=1), limit=4 * MIB)
    with gpubuf.Runtime.shared() as runtime, runtime.context() as context:
        external = torch.cuda.ExternalStream(context.stream)
        with torch.cuda.stream(external):
            pytest.raises(UnsupportedError, model).match("ExternalStream")
    counter = torch.zeros(1, device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        counter += 1
        pytest.raises(UnsupportedError, model).match("CUDA graph")


@once
def test_the_benchmark_runs(standin, capsys):
    """On the stand-in its times mean nothing, and its results are noise."""
    benchmark = runpy.run_path(Path(__file__).parents[1] / "bench/offload.py")
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        benchmark["main"](["--layers=4", "--width=384", "--tokens=4", "--repeats=1"])
    assert "times the bound" in capsys.readouterr().out
