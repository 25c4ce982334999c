import importlib
import pkgutil

import pytest

import benchmarks

OTHER_FRAMEWORKS = {"torch_embed", "gpu_run"}
"""These run under an interpreter that has PyTorch or JAX, and use nothing of fc_tf's."""
SCRIPTS = {module.name for module in pkgutil.iter_modules(benchmarks.__path__)} - OTHER_FRAMEWORKS


@pytest.mark.parametrize("name", sorted(SCRIPTS))
def test_every_benchmark_imports(name):
    importlib.import_module(f"benchmarks.{name}")
