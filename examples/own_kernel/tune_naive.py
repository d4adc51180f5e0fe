"""Tunes the kernel of naive.py against ours, and writes naive.h and trials.html in the working directory.

python tune_naive.py [TRIALS]
"""

import subprocess
import sys

import optuna
from naive import naive

from tuner import Layer, read_study, read_trials, tune

trials = int(sys.argv[1]) if len(sys.argv) > 1 else 20
layer = Layer(height=28, width=28, in_channels=32, out_channels=32, kernel=3, padding=1, bias=True)

table = tune([layer], methods=[naive, "direct", "winograd"], trials=trials, db="naive.db", progress=True)
print(f"The winner is {table.lookup(layer).method}.\n")

passed = read_trials("naive.db").query("status == 'ok' and not outdated")
best = passed.groupby("method").time_us.min()
default = passed[passed.is_default].groupby("method").time_us.min()
for method in best.sort_values().index:
    gain = default[method] / best[method]
    print(
        f"{method:9} {best[method]:8.1f} us, {gain:.2f}x the speed of its default, {default[method]:.1f} us"
    )

export = ["export", "--db", "naive.db", "--method", "naive", "--format", "c", "-o", "naive.h"]
subprocess.run([sys.executable, "-m", "tuner", *export], check=True)

study = read_study("naive.db", layer, "naive")
plots = optuna.visualization.plot_optimization_history(study), optuna.visualization.plot_slice(study)
with open("trials.html", "w", encoding="utf-8") as page:  # noqa: PTH123
    page.writelines(plot.to_html(full_html=False, include_plotlyjs=plot is plots[0]) for plot in plots)
print("\nThe best parameters of naive are in naive.h, and its trials in trials.html.")
