"""Optuna chooses each trial, and stops a poor one early from its live loss. Needs optuna."""

import time

import optuna

import stoker


@stoker.task(gpus=0)
def train(lr: float) -> float:
    weight = 0.0
    for step in range(40):
        weight -= lr * 2 * (weight - 3)
        stoker.report(step=step, loss=(weight - 3) ** 2)
        time.sleep(0.1)
    return (weight - 3) ** 2


def objective(trial: optuna.Trial) -> float:
    run = train.submit(trial.suggest_float("lr", 1e-4, 0.1, log=True))
    seen = 0
    while True:
        has_ended = run.done()
        for step, loss in run.job.curve("loss")[seen:]:
            trial.report(float("nan") if loss is None else loss, int(step))
            seen += 1
        if has_ended:
            return run.result()
        if trial.should_prune():
            run.job.cancel()
            raise optuna.TrialPruned
        time.sleep(0.3)


study = optuna.create_study(pruner=optuna.pruners.MedianPruner(n_startup_trials=2))
for rate in (0.1, 0.05, 0.0001):  # It chooses the rest itself.
    study.enqueue_trial({"lr": rate})
study.optimize(objective, n_trials=6, n_jobs=2)
pruned = study.get_trials(states=[optuna.trial.TrialState.PRUNED])
print(f"The best lr is {study.best_params['lr']:.3g}. Trials stopped early: {len(pruned)}.")
