"""Puts a loader's path into words."""

import re
from collections import Counter

from ringloader import _core
from ringloader._compat.loader import Loader
from ringloader._plan.guards import name_of
from ringloader._plan.path import NativePath, PythonPath, ScriptPath, StockPath
from ringloader._runtime.reports import IMAGES, Explanation, describe_images, files_and_renders

_REMEDIES = {
    r"Tokenizer\w*\.(__call__|encode|apply_chat)": "tokenize once, in __init__ or Dataset.map",
    "changes an object|changes [A-Z]": "set it up in __init__, and only read it here",
    "has a with|calls open|h5py": "open the file once in __init__, as a memory map or an h5py.File",
    "loadtxt|torch.load|pickle": "store each sample with np.save, and read it with np.load",
    "pandas|DataFrame|a table": "take df.to_numpy() once in __init__, and index that",
    "calls print|logging": "leave the message out, or raise an error",
    "has a transform": "apply the transform once with Dataset.map",
    "keeps an iterator|is a generator": "make a list of it",
    "csr_|sparse": "call toarray() once in __init__, if that fits in memory",
}
"""By a pattern in the reason."""


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def explain_native(loader: Loader, path: NativePath, num_threads: int) -> Explanation:
    plan, data, threads = path.plan, path.data, _count(num_threads, "thread")
    chains = (chain for images in plan.collation.images for chain in images.chains)
    texts = dict.fromkeys(text for chain in chains for text in chain.descriptions)
    details = [("native", text) for text in texts]
    if plan.random:
        streams = f"{_count(loader.num_workers, 'stream')}, seeded as stock seeds its workers"
        details.append(("random", streams if loader.num_workers else "torch's global generator"))
    if (decoding := plan.decoding) and (others := set(_core.Format) - decoding.formats):
        names = ", ".join(sorted(format.name.upper() for format in others))
        details.append((decoding.library, f"decodes {names}, as its settings or build differ"))
    if data is not None and data.frozen:
        labels = ", ".join(dict.fromkeys(source.label for source in data.frozen))
        details.append(("snapshot", f"{labels}: too large to copy, so one forked process holds it"))
    if loader.num_workers and path.streams is None:
        name = name_of(loader.worker_init_fn)
        details.append(("workers", f"start to run {name}, and stay if that changes the dataset"))
    work = f"gathered from memory by up to {threads}"
    work = work if plan.decoding is None else f"loaded by {threads}"
    summary = f"{plan.description} is {work}, with no worker processes"
    return Explanation("native", (), summary, tuple(details))


def explain_script(loader: Loader, path: ScriptPath) -> Explanation:
    script, details = path.script, []
    if script.generators:
        own = (
            f"{_count(loader.num_workers, 'set')} of generators, seeded as stock seeds its workers"
        )
        details.append(("random", own if loader.num_workers else "the global generators"))
    summary = f"{script.description} runs as a script, with no worker processes"
    return Explanation("native", (), summary, tuple(details))


def _about(reason: str) -> list[tuple[str, str]]:
    line = getattr(reason, "line", "")
    remedies = (remedy for sign, remedy in _REMEDIES.items() if re.search(sign, reason))
    return [("line", line)] * bool(line) + [("instead", remedy) for remedy in remedies][:1]


def explain_python(
    loader: Loader, path: PythonPath | StockPath, tally: Counter[str] | None, flaws: dict[str, str]
) -> Explanation:
    """`tally` is what the hybrid path has counted. None if it has yet to load images, and will."""
    workers = loader.num_workers
    place = f"{workers} worker process{'es' * (workers > 1)}" if workers else "the training process"
    script = path.script if isinstance(path, PythonPath) else None
    if script is not None and script.collates:
        summary = f"{script.description} runs as a script in {place}"
        return Explanation("native", (), summary, (("workers", f"stay, since {path.reason}"),))
    summary = f"{name_of(loader.dataset)} runs in {place}"
    summary += ", under torch's own loader" * isinstance(path, StockPath)
    if tally is None:
        lines = ["the dataset seems to load images, so Pillow's calls will be native"]
    else:
        lines = [f"native kernels have made {tally[IMAGES]:,} images"] * (tally[IMAGES] > 0)
        lines += describe_images(*files_and_renders(tally))
    details = _about(path.reason) + [("images", line) for line in lines]
    details += [("native", "the samples, as a script")] * (script is not None)
    details += [("left out", f"{name}, as {flaw}") for name, flaw in flaws.items()]
    is_hybrid = tally is None or tally[IMAGES] > 0 or script is not None
    return Explanation(
        "hybrid" if is_hybrid else "python", (str(path.reason),), summary, tuple(details)
    )
