"""Times gpubuf.torch.offload beside accelerate's cpu_offload, and beside the bound.

The model is a Llama with random weights, small enough to run whole on the GPU too. The bound is the
longer of that plain pass and the link's time for the bytes that do not fit. Needs a GPU, PyTorch,
transformers and accelerate; it has not yet run on a GPU.
"""

import argparse
import copy
import gc
import statistics
import sys
import time

import accelerate
import gpubuf
import torch
import transformers

FITS = (0.25, 0.5, 0.75, 0.9)
TARGET = 1.15
WARM_PASSES = 5  # The loop is learned by then.
MIB = 1 << 20


def median_ms(work, repeats, warm=1):
    times = []
    for _ in range(warm + repeats):
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[warm:])


def link_bytes_per_ms(nbytes):
    host = torch.empty(nbytes, dtype=torch.uint8, pin_memory=True)
    device = torch.empty_like(host, device="cuda")
    return nbytes / median_ms(lambda: device.copy_(host, non_blocking=True), 5)


def make_model(layers, width):
    config = transformers.LlamaConfig(
        num_hidden_layers=layers,
        hidden_size=width,
        intermediate_size=4 * width,
        num_attention_heads=width // 128,
        vocab_size=4 * width,
    )
    with torch.device("cuda"):
        return transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16
        ).eval()


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=16)
    parser.add_argument("--width", type=int, default=2048)
    parser.add_argument(
        "--tokens", type=int, nargs="+", default=[16, 4096], help="in a pass"
    )
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args(arguments)
    inputs = {n: torch.randint(options.width, (1, n)).cuda() for n in options.tokens}

    @torch.no_grad()
    def measure(model, warm):
        """For each length, the time of a pass, and the last token's logits."""
        results = {}
        for count, tokens in inputs.items():

            def run(tokens=tokens):
                return model(tokens, use_cache=False, logits_to_keep=1).logits

            results[count] = median_ms(run, options.repeats, warm), run().cpu()
        return results

    model = make_model(options.layers, options.width)
    total = sum(parameter.nbytes for parameter in model.parameters())
    rate = link_bytes_per_ms(total // 8)
    plain = measure(model, 2)
    model.cpu()
    theirs = measure(
        accelerate.cpu_offload(copy.deepcopy(model), torch.device("cuda:0")), 1
    )

    print(
        f"{torch.cuda.get_device_name()}: {total / MIB:.0f} MiB of weights, link {rate / 1e6:.1f} GB/s"
    )
    print(
        f"{'fits':>5}{'tokens':>8}{'bound ms':>10}{'gpubuf ms':>11}{'accelerate ms':>15}{'gpubuf/bound':>14}"
    )
    ratios, is_equal = [], True
    for fits in FITS:
        gc.collect()
        limit = int(fits * total)
        ours = measure(
            gpubuf.torch.offload(copy.deepcopy(model), limit=limit), WARM_PASSES
        )
        for count, (ms, logits) in ours.items():
            bound = max(plain[count][0], (total - limit) / rate)
            ratios.append(ms / bound)
            is_equal = is_equal and logits.equal(plain[count][1])
            print(
                f"{fits:5.0%}{count:8}{bound:10.1f}{ms:11.1f}{theirs[count][0]:15.1f}{ratios[-1]:14.2f}"
            )
    print(f"the results equal the plain model's: {'yes' if is_equal else 'NO'}")
    print(
        f"every pass is within {TARGET} times the bound: {'yes' if max(ratios) <= TARGET else 'NO'}"
    )
    return 0 if is_equal else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
