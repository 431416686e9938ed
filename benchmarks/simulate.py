"""Prints the tables for scaling, refusals and overload. Run: python -m benchmarks.simulate"""

import argparse
import math
import multiprocessing
import statistics

import chanflow as cf
from tests.control import refusing, scenarios
from tests.service import overload

FIRST_SEED = 2000  # far from the seeds in the tests


class UtilisationRule:
    """Like Kubernetes' autoscaler: workers * utilisation / 0.7, with a tolerance of 10%."""

    def scaler(self, minimum, maximum):
        def decide(sample):
            ratio = sample.busy_time / (sample.workers * sample.elapsed) / 0.7
            return (
                None if abs(ratio - 1) < 0.1 else cf.Resize(math.ceil(sample.workers * ratio), "")
            )

        return decide


POLICIES = [cf.Adaptive(), cf.StepScaling(), UtilisationRule()]


def run_scenario(name, policy, seed):
    return getattr(scenarios, name)(policy, seed)


def summary(values):
    middle, low, high = (
        "never" if value == math.inf else f"{value:.{0 if value >= 20 or not value else 2}f}"
        for value in (statistics.median(values), min(values), max(values))
    )
    return middle if low == high else f"{middle} ({low} to {high})"


def print_scaling(pool, seeds):
    print("| Scenario | Figure | Target | Adaptive | Misses | StepScaling | Utilisation rule |")
    print("|---|---|---|---|---|---|---|")
    for scenario, targets in scenarios.TARGETS.items():
        # The other policies run hundreds of workers, which is slow, so they get fewer seeds.
        shares = [seeds, seeds[: 1 + len(seeds) // 8], seeds[: 1 + len(seeds) // 8]]
        runs = [
            pool.starmap(run_scenario, [(scenario.__name__, policy, seed) for seed in share], 1)
            for policy, share in zip(POLICIES, shares, strict=True)
        ]
        title = scenario.__name__.replace("_", " ")
        for figure in runs[0][0]:
            ours, *others = (summary([run[figure] for run in each]) for each in runs)
            target = missed = ""
            if figure in targets:
                target = describe_target(*targets[figure])
                missed = str(sum(figure in scenarios.misses(scenario, run) for run in runs[0]))
            print(f"| {' | '.join([title, figure, target, ours, missed, *others])} |", flush=True)
            title = ""


def judge(name, seed):
    return refusing.SCENARIOS[name][0](seed)


def describe_target(low, high):
    return f"≥ {low}" if high == math.inf else f"{low} to {high}" if low else f"≤ {high}"


def print_refusals(pool, seeds):
    print("| Scenario | Figure | Target | `Auto(1, 500)` |")
    print("|---|---|---|---|")
    for name, (_, targets) in refusing.SCENARIOS.items():
        runs = pool.starmap(judge, [(name, seed) for seed in seeds], 1)
        title = name.replace("_", " ")
        for figure in targets or ["goodput"]:
            target = describe_target(*targets[figure]) if targets else ""
            cells = [title, figure, target, summary([run[figure] for run in runs])]
            print(f"| {' | '.join(cells)} |", flush=True)
            title = ""


def print_overload(pool, seeds):
    print("| Load | Service | Plain channel and pool |")
    print("|---|---|---|")
    for load in (2, 10):
        cells = (
            summary(pool.starmap(overload.goodput, [(server, load, seed) for seed in seeds]))
            for server in (overload.chanflow_service, overload.plain_pool)
        )
        print(f"| {load}x | {' | '.join(cells)} |")


TABLES = {"scaling": print_scaling, "refusals": print_refusals, "overload": print_overload}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--only", choices=TABLES)
    options = parser.parse_args()
    with multiprocessing.Pool() as pool:
        for name in [options.only] if options.only else TABLES:
            TABLES[name](pool, range(FIRST_SEED, FIRST_SEED + options.seeds))
            print()


if __name__ == "__main__":
    main()
