"""Where the env takes most of the time, a learner that needs fewer samples is the way to gain."""

from collections.abc import Iterator

from podrace.diagnosis import learning_cost
from podrace.diagnosis.measured import Measured

_RATIOS = 1, 1 / 2, 1 / 4, 1 / 8, 1 / 16
_MINIBATCH = 256


def suggest_sac(run: Measured) -> Iterator[str]:
    """Name the most updates that would cost no more than the envs do, if some are that cheap."""
    profile, roles = run.profile, run.facts.roles.values()
    if profile.bottleneck != "env" or not roles or any(it.updates_per_transition for it in roles):
        return
    sums, share = profile.sums, profile.time_shares["env"]
    crowds = {name: profile.of_role(name, "decisions_per_step") or 1 for name in run.facts.roles}
    for ratio in _RATIOS:
        learning_s = 0.0
        for name, work in run.facts.roles.items():
            replayed = work._replace(updates_per_transition=ratio, minibatch_size=_MINIBATCH)
            learning_s += crowds[name] * sum(learning_cost.of_transition(profile, replayed))
        if (slower := learning_s * sums.env_steps / sums.seconds) <= share:
            hidden = ",".join(map(str, next(iter(roles)).network.hidden))
            how = (
                f"trainer_type: sac and steps_per_update: {1 / ratio:g}"
                if run.facts.unity and run.facts.unity.from_ml_agents
                else f"--set algorithm.name=sac --set algorithm.updates_per_transition={ratio:g} "
                f"--set 'network.hidden=[{hidden}]'"
            )
            yield (
                f"The env takes {share:.0%} of the time, so samples are the cost, and SAC often "
                f"needs several times fewer. In a new run with {how}, a step should take about "
                f"{1 + slower - profile.time_shares.get('learn', 0):.1f} times as long."
            )
            return
