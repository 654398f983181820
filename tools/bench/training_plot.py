"""Plots step time against peak memory, from the folder that training.py wrote.

python tools/bench/training_plot.py out -o docs/images/training.svg
"""

import argparse
import json
from pathlib import Path

from matplotlib import pyplot

TITLES = {"llama": "Llama-3.2-1B", "lora": "with LoRA", "qwen": "Qwen2-0.5B", "dpo": "DPO"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("-o", type=Path, required=True)
    options = parser.parse_args()
    runs = [json.loads(path.read_text()) for path in options.results.glob("*.json")]
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "graphopt"})
    figure, axes = pyplot.subplots(1, len(TITLES), figsize=(10, 2.9), layout="constrained")
    for (task, title), axis in zip(TITLES.items(), axes, strict=True):
        timed = [run for run in runs if run["task"] == task and "milliseconds" in run]
        for chosen, style, label in (
            ([run for run in timed if "limit" in run], "o-", "graphopt"),
            ([run for run in timed if run["setting"] == "liger"], "s", "Liger, checkpointing"),
        ):
            points = sorted((run["peaks"][-1] / 1024, run["milliseconds"]) for run in chosen)
            axis.plot([x for x, _ in points], [y for _, y in points], style, label=label)
        widest, tallest = 1.1 * axis.get_xlim()[1], 1.1 * axis.get_ylim()[1]
        axis.set(title=title, xlabel="peak, GiB", xlim=(0, widest), ylim=(0, tallest))
    axes[0].set_ylabel("step, ms")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    figure.savefig(options.o, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
