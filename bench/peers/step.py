"""Times one rival on the work of `effnet bench step`: timm's model with random weights and three classes.

    python bench/peers/step.py compile efficientnet_b0:224:32:infer

A training step is forward, label-smoothed loss, backward and fused AdamW. The rivals:

    tutorial      PyTorch as a tutorial writes it: eager, fp32, NCHW
    eager         channels-last; on a GPU in bf16
    graph         eager, with the whole step replayed as one CUDA graph
    compile       under torch.compile, with weights frozen for inference; on a GPU also as one graph
    onnxruntime   inference on the CPU
    openvino      inference on the CPU in fp32, with a batch as one request
    streams       openvino, with the images of a batch shared out among one stream a core
"""

import argparse
import json
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

Step = Callable[[], object]
RUNTIMES = ["onnxruntime", "openvino", "streams"]
RIVALS = ["tutorial", "eager", "graph", "compile", *RUNTIMES]
WARM_UP_STEPS = 2
FEWEST_SAMPLES = 3


@dataclass(frozen=True)
class Case:
    model: str
    size: int
    batch: int
    training: bool

    @staticmethod
    def parse(text: str) -> "Case":
        parts = text.split(":")
        if len(parts) != 4 or not (parts[1].isdigit() and parts[2].isdigit() and parts[3] in ("train", "infer")):
            raise argparse.ArgumentTypeError(f"{text} is not MODEL:SIZE:BATCH:train or MODEL:SIZE:BATCH:infer")
        return Case(parts[0], int(parts[1]), int(parts[2]), parts[3] == "train")

    @property
    def job(self) -> str:
        return "train" if self.training else "infer"

    @property
    def title(self) -> str:
        return f"{self.model}, {self.size} px, batch {self.batch}, {self.job}"

    def __str__(self) -> str:
        return f"{self.model}:{self.size}:{self.batch}:{self.job}"


def torch_step(rival: str, case: Case, device: str, threads: int) -> Step:
    import timm
    import torch

    if threads:
        torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark = True
    tuned = rival != "tutorial"
    half = device == "cuda" and tuned
    replay = device == "cuda" and rival in ("graph", "compile")
    layout = torch.channels_last if tuned else torch.contiguous_format
    model = timm.create_model(case.model, num_classes=3).to(device, memory_format=layout).train(case.training)
    images = torch.randn(case.batch, 3, case.size, case.size, device=device).contiguous(memory_format=layout)
    labels = torch.randint(0, 3, (case.batch,), device=device)
    if half and not case.training:
        model, images = model.bfloat16(), images.bfloat16()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=tuned or None, capturable=replay)
    if rival == "compile":
        torch._inductor.config.freezing = not case.training
        model = torch.compile(model, dynamic=False)

    def infer() -> object:
        with torch.no_grad():
            return model(images)

    def train() -> None:
        optimizer.zero_grad(set_to_none=True)
        with torch.autocast(device, torch.bfloat16, enabled=half, cache_enabled=False):
            loss = torch.nn.functional.cross_entropy(model(images), labels, label_smoothing=0.1)
        loss.backward()
        optimizer.step()

    step: Step = train if case.training else infer
    return as_cuda_graph(step) if replay else step


def as_cuda_graph(step: Step) -> Step:
    import torch

    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()

    def replay(_owner_of_the_tensors: Step = step) -> None:
        graph.replay()

    return replay


def export_onnx(case: Case, path: Path) -> None:
    import timm
    import torch

    model = timm.create_model(case.model, num_classes=3).eval()
    torch.onnx.export(model, torch.randn(case.batch, 3, case.size, case.size), path, input_names=["x"], dynamo=False)


def onnxruntime_step(path: Path, images: Any, threads: int) -> Step:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(str(path), options)
    return lambda: session.run(None, {"x": images})


def openvino_step(path: Path, images: Any, threads: int, streams: bool) -> Step:
    import openvino

    settings = {
        "PERFORMANCE_HINT": "THROUGHPUT" if streams else "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",  # where the processor has bf16, that is its default
        "INFERENCE_NUM_THREADS": threads,
    }
    model = openvino.Core().compile_model(str(path), "CPU", settings)
    if not streams:
        request = model.create_infer_request()
        return lambda: request.infer(images, share_inputs=True)
    queue = openvino.AsyncInferQueue(model)

    def step() -> None:
        for image in images:
            queue.start_async(image[None], share_inputs=True)
        queue.wait_all()

    return step


def runtime_step(rival: str, case: Case, threads: int) -> Step:
    import numpy

    images = numpy.random.default_rng(0).standard_normal((case.batch, 3, case.size, case.size), numpy.float32)
    with tempfile.TemporaryDirectory() as folder:
        # In a process of its own, so that PyTorch does not count towards the runtime's memory.
        path = Path(folder) / "model.onnx"
        exported = replace(case, batch=1) if rival == "streams" else case
        exporter = multiprocessing.get_context("spawn").Process(target=export_onnx, args=(exported, path))
        exporter.start()
        exporter.join()
        if rival == "onnxruntime":
            return onnxruntime_step(path, images, threads)
        return openvino_step(path, images, threads, streams=rival == "streams")


def peak_mib(device: str) -> int:
    """Resident memory on the CPU, and tensors' memory on a GPU, as in `effnet bench step`."""
    if device == "cuda":
        import torch

        return int(torch.cuda.max_memory_allocated()) >> 20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)


def milliseconds(step: Step, device: str, repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        step()
    if device == "cuda":
        import torch

        torch.cuda.synchronize()
    return 1e3 * (time.perf_counter() - start) / repeats


def measure(step: Step, device: str, seconds: float) -> dict[str, float]:
    end = time.perf_counter() + seconds
    samples: list[float] = []
    while len(samples) < FEWEST_SAMPLES or time.perf_counter() < end:
        samples.append(milliseconds(step, device, repeats=10 if device == "cuda" else 1))
    return {"ms": statistics.median(samples), "fastest_ms": min(samples), "peak_mib": peak_mib(device)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rival", choices=RIVALS)
    parser.add_argument("case", type=Case.parse, help="MODEL:SIZE:BATCH:train|infer")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=3, help="how long to time, after the warm-up")
    parser.add_argument("--serve", action="store_true", help="report the warm-up, then time once for each input line")
    arguments = parser.parse_args()
    if arguments.rival not in RUNTIMES:
        step = torch_step(arguments.rival, arguments.case, arguments.device, arguments.threads)
    elif arguments.case.training or arguments.device != "cpu":
        parser.error(f"{arguments.rival} is timed only for inference on the CPU")
    else:
        step = runtime_step(arguments.rival, arguments.case, arguments.threads)

    milliseconds(step, arguments.device, WARM_UP_STEPS)
    if arguments.serve:
        print(json.dumps({"peak_mib": peak_mib(arguments.device)}), flush=True)
    for _ in sys.stdin if arguments.serve else [""]:
        print(json.dumps(measure(step, arguments.device, arguments.seconds)), flush=True)


if __name__ == "__main__":
    main()
