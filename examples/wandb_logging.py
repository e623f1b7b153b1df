"""Logs a run to Weights & Biases from a callback. Needs `pip install wandb`.

Set WANDB_MODE=offline to try it without an account.
"""

import wandb

import podrace


def main() -> None:
    with wandb.init(project="podrace") as tracker:

        def log(progress: podrace.Progress) -> None:
            if progress.metrics["round"] == 1:
                tracker.config.update(dict(progress.config))
            tracker.log(progress.metrics, step=progress.env_steps)

        run = podrace.train("CartPole-v1", stop={"mean_return": 475}, callback=log)
        tracker.summary.update(run.summary)


if __name__ == "__main__":
    main()
