"""Builds llama.cpp for this CPU from the llama-cpp-python source package, and converts models."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

VERSION = "0.3.38"
# What the package's bindings and its converter import, beyond requirements.txt.
IMPORTS = ("diskcache", "sentencepiece")


def run(*command: str | Path, env: dict[str, str] | None = None) -> None:
    subprocess.run(command, check=True, stdout=sys.stderr, env=env)


class LlamaCpp:
    """An installation in `cache`. Each step is skipped if its result is already there."""

    def __init__(self, cache: Path) -> None:
        self.cache = cache.resolve()
        self.package = self.cache / f"llama_cpp_python-{VERSION}"
        self.source = self.package / "vendor/llama.cpp"
        self.build_folder = self.package / "native"
        self.imports = self.cache / "imports"

    def environment(self) -> dict[str, str]:
        """For a Python process that is to `import llama_cpp` and get this build."""
        return os.environ | {
            "PYTHONPATH": f"{self.package}:{self.imports}",
            "LLAMA_CPP_LIB_PATH": str(self.build_folder / "bin"),
        }

    def build(self, jobs: int) -> None:
        pip = (sys.executable, "-m", "pip", "--disable-pip-version-check")
        if not self.source.exists():
            name = f"llama-cpp-python=={VERSION}"
            run(
                *pip,
                "download",
                "--no-deps",
                "--no-binary=llama-cpp-python",
                "-d",
                self.cache,
                name,
            )
            run("tar", "-xzf", f"{self.package}.tar.gz", "-C", self.cache)
        if not self.imports.exists():
            run(*pip, "install", "--no-deps", "--target", self.imports, *IMPORTS)
        if not (self.build_folder / "build.ninja").exists():
            unused = ("COMMON", "TESTS", "TOOLS", "EXAMPLES", "SERVER", "APP")
            options = [f"-DLLAMA_BUILD_{part}=OFF" for part in unused]
            options += ["-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", "-DBUILD_SHARED_LIBS=ON"]
            run("cmake", "-G", "Ninja", "-S", self.source, "-B", self.build_folder, *options)
        run("cmake", "--build", self.build_folder, "--target", "llama", "-j", str(jobs))

    def convert(self, model: Path, dtype: str) -> Path:
        """The model's GGUF file; `dtype` is f32 or f16."""
        files = sorted((str(f), f.stat().st_mtime_ns) for f in model.glob("*.safetensors"))
        key = hashlib.sha256(repr(files).encode()).hexdigest()[:12]
        gguf = self.cache / f"{key}-{dtype}.gguf"
        if not gguf.exists():
            partial = gguf.with_suffix(".partial")
            converter = (sys.executable, self.source / "convert_hf_to_gguf.py")
            run(*converter, model, "--outtype", dtype, "--outfile", partial, env=self.environment())
            partial.rename(gguf)
        return gguf
