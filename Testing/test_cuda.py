import numpy as np
import pytest
import torch

from repair import pipeline
from repair.evaluation import evaluate

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.fixture(scope="module")
def on_cpu(tmp_path_factory):
    return pipeline.demo(tmp_path_factory.mktemp("cpu") / "case", pipeline.Settings(device="cpu"))


@pytest.fixture
def limit_memory():
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.empty_cache()
    yield lambda megabytes: torch.cuda.set_per_process_memory_fraction(megabytes * 1e6 / total)
    torch.cuda.set_per_process_memory_fraction(1.0)


def test_the_gpu_is_the_default_and_gives_the_cpus_tree_every_time(on_cpu, tmp_path):
    first, second = (pipeline.demo(tmp_path / name) for name in ("first", "second"))
    assert first.provenance["settings"]["device"] == "cuda" and first.warnings == on_cpu.warnings
    assert np.array_equal(first.airways.array, second.airways.array)
    assert evaluate(first.airways, on_cpu.airways).dice > 0.995


def test_a_full_gpu_gives_way_to_the_cpu_and_the_case_says_so(on_cpu, limit_memory, tmp_path):
    limit_memory(100)
    case = pipeline.demo(tmp_path / "case")
    assert case.provenance["settings"]["device"] == "cpu" and "the CPU ran" in " ".join(case.warnings)
    assert np.array_equal(case.airways.array, on_cpu.airways.array)
