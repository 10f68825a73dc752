"""PyTorch's side of bench/plain. With --cpu it uses one thread. Each workload has these cases:

NAME/eager, NAME/compiled                its time, its first call's time and its memory
NAME/eager/graph, NAME/compiled/graph    its time as a CUDA graph
NAME/first                               only its first compiled call, which fills the compile cache
NAME/profile                             prints the GPU's time in each kernel of a compiled call
NAME/steps                               repeats the compiled graph, for kernel_times.py
"""

import argparse
import gc
from collections.abc import Callable
from functools import partial

import plain_formulas as formulas
import plain_llama as llama
import plain_vision as vision
import torch
from cuda_graph import recorded
from model_timing import Figures, Step, report, seconds_for, typical_seconds
from plain_workload import Compile, Function, Workload
from torch._inductor import config as inductor_config

WORKLOADS: dict[str, Callable[[Compile, bool], Workload]] = {
    "llama_train": llama.llama_train,
    "llama_token": llama.llama_token,
    "vit": vision.vit,
    "mobilenet_1": partial(vision.mobilenet, batch=1),
    "mobilenet_64": partial(vision.mobilenet, batch=64),
    "black_scholes": formulas.black_scholes,
    "stencil": formulas.stencil,
    "focal_loss": formulas.focal_loss,
    "one_op": formulas.one_op,
    "twelve_ops": formulas.twelve_ops,
    "depthwise": partial(formulas.depthwise, channels_last=True),
    "depthwise_contiguous": partial(formulas.depthwise, channels_last=False),
    "one_row_bfloat16": partial(formulas.one_row, dtype=torch.bfloat16),
    "one_row_float16": partial(formulas.one_row, dtype=torch.float16),
}
MODES = ("eager", "eager/graph", "compiled", "compiled/graph", "first", "profile", "steps")
ROW_SECONDS = 0.04


def eager(function: Function) -> Function:
    return function


def compiled(function: Function) -> Function:
    """`fullgraph` makes it an error if any part would be left to run uncompiled."""
    result: Function = torch.compile(function, fullgraph=True, dynamic=False)
    return result


def print_kernels(step: Step) -> Figures:
    calls = 10
    seconds_for(step, 3)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        seconds_for(step, calls)
    kernels = [event for event in profile.key_averages() if event.self_device_time_total > 0]
    print("      us  count")
    for kernel in sorted(kernels, key=lambda event: -event.self_device_time_total):
        print(f"{kernel.self_device_time_total / calls:8.1f} {kernel.count / calls:6g}  {kernel.key[:140]}")
    return {"kernel_seconds": sum(kernel.self_device_time_total for kernel in kernels) / calls / 1e6}


class Runner:
    """Keeps the last workload, so that a case with a graph need not build and compile it again."""

    def __init__(self, device: str, tiny: bool) -> None:
        self.device, self.tiny = device, tiny
        self.steps: dict[tuple[str, Compile], Step] = {}
        self.bytes_before = 0  # What earlier workloads have left on the GPU, such as cuBLAS's workspaces.

    def step_of(self, name: str, compile_: Compile) -> Step:
        if (name, compile_) not in self.steps:
            self.steps.clear()
            torch.compiler.reset()
            gc.collect()
            if self.device == "cuda":
                torch.cuda.empty_cache()
                self.bytes_before = torch.cuda.memory_allocated()
            with torch.device(self.device):
                self.steps[name, compile_] = WORKLOADS[name](compile_, self.tiny).step
        return self.steps[name, compile_]

    def measure(self, case: str) -> Figures:
        name, _, mode = case.partition("/")
        step = self.step_of(name, eager if mode.startswith("eager") else compiled)
        if mode == "profile":
            return print_kernels(step)
        if mode == "steps":
            return {"seconds": seconds_for(recorded(step), 300)}
        if mode.endswith("/graph"):
            return {"seconds": typical_seconds(recorded(step), ROW_SECONDS)}

        figures = {"first_seconds": seconds_for(step, 1)}
        if mode == "first":
            return figures
        figures["seconds"] = typical_seconds(step, ROW_SECONDS)
        if self.device == "cuda":
            torch.cuda.reset_peak_memory_stats()
            seconds_for(step, 2)
            figures["memory"] = torch.cuda.max_memory_allocated() - self.bytes_before
        return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    cases = [f"{name}/{mode}" for name in WORKLOADS for mode in MODES]
    parser.add_argument("names", nargs="+", choices=cases, metavar="CASE")
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("--quick", action="store_true", help="use tiny sizes")
    options, _ = parser.parse_known_args()
    if options.cpu:
        torch.set_num_threads(1)
    torch.backends.cudnn.benchmark = True
    # The processes that fill the cache share the GPU, so the launch settings that they time must not be kept.
    inductor_config.autotune_local_cache = False
    runner = Runner("cpu" if options.cpu else "cuda", options.quick)
    for case in options.names:
        report(case, partial(runner.measure, case))


if __name__ == "__main__":
    main()
