"""MAPPO and POCA. Each agent acts on its own observation, and the critic reads the team's."""

from podrace.algorithms.base import Knobs
from podrace.algorithms.policy_gradient.objective import Estimate, Trace
from podrace.algorithms.ppo import PPO
from podrace.config.algorithms import MAPPOConfig, POCAConfig


class MAPPO(PPO):
    """PPO with a centralised critic (Yu et al. 2022, arXiv:2103.01955)."""

    Settings = MAPPOConfig


class POCA(PPO):
    """MA-POCA (Cohen et al. 2021, arXiv:2111.05992).

    Every agent learns from its whole team's rewards. An action is judged against a baseline that
    knows what the teammates did, so an agent gets no credit for their luck. When an agent dies, its
    return is bootstrapped from the value of those that live on.
    """

    Settings = POCAConfig
    STEP_METRICS = (*PPO.STEP_METRICS, "baseline_loss")

    def estimate(self, trace: Trace, knobs: Knobs) -> Estimate:
        assert trace.baseline is not None
        estimate = super().estimate(trace, knobs)
        return estimate._replace(advantage=estimate.target - trace.baseline)
