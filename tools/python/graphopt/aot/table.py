"""Fills the `compiled` member of a module's kernels, in parallel and through a cache."""

import concurrent.futures
import contextlib
import functools
import hashlib
import json
import multiprocessing
import os
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from .variants import Json, Unsupported, kernel_variants

Progress = Callable[[int, int, str], None]


class CompileError(Exception):
    """A kernel did not compile, or the request makes no sense."""


def default_cache() -> Path:
    return Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache") / "graphopt" / "aot"


def write_atomically(path: Path, data: bytes) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".graphopt") as folder:
        draft = Path(folder) / path.name
        draft.write_bytes(data)
        draft.replace(path)


@functools.cache
def _toolchain() -> str:
    """All that decides the code besides the job: Triton's build and settings, and the worker."""
    try:
        import triton
        from triton._C import libtriton
    except ImportError as error:
        raise CompileError(f"compiling kernels needs Triton: {error}") from error
    settings = sorted(libtriton.get_cache_invalidating_env_vars().items())
    chosen = [os.getenv(f"TRITON_{name}") for name in ("PTXAS_PATH", "DEBUG", "F32_DEFAULT")]
    worker = Path(__file__).with_name("worker.py").read_text(encoding="utf-8")
    return repr((triton.__version__, os.path.getsize(libtriton.__file__), settings, chosen, worker))


def _job(kernel: Json, variant: Json, config: Json, arch: str) -> tuple[str, Json]:
    job = {key: kernel[key] for key in ("name", "source", "params")} | variant
    job |= {"constants": kernel.get("constants", {}), "arch": arch}
    job["config"] = {key: value for key, value in config.items() if key != "ttir"}
    return hashlib.sha256(json.dumps([job, _toolchain()], sort_keys=True).encode()).hexdigest(), job


def _compile(job: Json) -> Json:
    from .worker import compile_job

    try:
        return compile_job(job)
    except Exception as error:  # Triton's own exceptions do not all survive pickling
        causes = [error, error.__cause__] if error.__cause__ else [error]
        return {"config": {"skipped": "\n".join(map(str, causes)).strip() or repr(error)}}


def _run(jobs: dict[str, Json], workers: int) -> Iterator[tuple[str, Json]]:
    if workers == 1 or len(jobs) <= 1:
        yield from ((key, _compile(job)) for key, job in jobs.items())
        return
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([f"{__package__}.worker"])
    pool = concurrent.futures.ProcessPoolExecutor(min(workers, len(jobs)), context)
    try:
        keys = {pool.submit(_compile, job): key for key, job in jobs.items()}
        for future in concurrent.futures.as_completed(keys):
            yield keys[future], future.result()
    except concurrent.futures.BrokenExecutor as error:
        raise CompileError("Triton crashed; --jobs=1 shows on which kernel") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _results(jobs: dict[str, Json], workers: int, cache: Path, progress: Progress) -> Json:
    results: Json = {}

    def finish(key: str, result: Json, how: str) -> None:
        job = jobs[key]
        results[key] = {**result, "config": {"hash": key, **result["config"]}}
        tuned = " ".join(f"{k}={v}" for k, v in job["config"].get("kwargs", {}).items())
        progress(len(results), len(jobs), f"{how} {job['name']} {job['arch']} {tuned}".rstrip())

    for key in jobs:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            finish(key, json.loads((cache / f"{key}.json").read_text(encoding="utf-8")), "cached")
    for key, result in _run({k: job for k, job in jobs.items() if k not in results}, workers):
        if "skipped" in result["config"]:  # not cached: the cause may be this machine's
            finish(key, result, "skipped")
            continue
        try:
            cache.mkdir(parents=True, exist_ok=True)
            write_atomically(cache / f"{key}.json", json.dumps(result).encode())
        except OSError as error:
            warnings.warn(f"cannot write to the cache {cache}: {error.strerror}", stacklevel=2)
        finish(key, result, "compiled")
    return results


def _architecture(name: str) -> str:
    found = re.fullmatch(r"(?:sm_?)?([1-9]\d?)\.?(\d)a?", name)
    if not found or int(found.group(1)) < 7:
        raise CompileError(f"{name!r} is not an architecture such as sm_80 or sm_90")
    return f"sm_{found.group(1)}{found.group(2)}"


def _form(kernel: Json, arch: str, variant: Json, results: list[Json]) -> Json:
    """A config that does not compile keeps its place, and is skipped as the autotuner would."""
    configs = [result["config"] for result in results]
    built = [result for result in results if "skipped" not in result["config"]]
    if not built:
        raise CompileError(f"{kernel['name']} does not compile for {arch}: {configs[0]['skipped']}")
    for index, config in enumerate(configs):
        if "skipped" in config:
            config["skipped"] = config["skipped"].splitlines()[-1]
            message = f"config {index} of {kernel['name']} is skipped for {arch}"
            warnings.warn(f"{message}: {config['skipped']}", stacklevel=2)
    form = {"arch": arch, **variant, **built[0], "configs": configs}
    del form["config"]
    return form


def compile_kernels(
    module: Json,
    archs: Sequence[str],
    *,
    jobs: int | None = None,
    cache: Path | None = None,
    generic: bool = False,
    progress: Progress = lambda done, total, what: None,
) -> None:
    """Compiles the kernels of `module`, a parsed JSON file, and records the results in it.

    This runs the kernels' Python source. What was compiled for other architectures is kept.
    """
    archs = list(dict.fromkeys(map(_architecture, archs)))
    kernels = module.get("kernels", [])
    wanted: dict[str, Json] = {}
    forms = []
    for index, kernel in enumerate(kernels):
        try:
            variants = kernel_variants(module, index, generic)
        except Unsupported as reason:
            warnings.warn(f"{kernel['name']} stays a callback: {reason}", stacklevel=2)
            continue
        for arch in archs:
            for variant in variants:
                made = [_job(kernel, variant, config, arch) for config in kernel["configs"]]
                wanted |= made
                forms.append((kernel, arch, variant, [key for key, _ in made]))
    results = _results(wanted, jobs or os.cpu_count() or 1, cache or default_cache(), progress)
    made_forms = [
        (kernel, _form(kernel, arch, variant, [results[key] for key in keys]))
        for kernel, arch, variant, keys in forms
    ]
    for kernel in kernels:
        kernel["compiled"] = [c for c in kernel.get("compiled") or [] if c["arch"] not in archs]
    for kernel, form in made_forms:
        if form not in kernel["compiled"]:
            kernel["compiled"].append(form)
