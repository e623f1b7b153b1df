"""Plans a run without training it."""

from unittest import mock

import pytest

import podrace
from podrace.training import launch


class _Planned(Exception):
    pass


def plan_of(target, **settings):
    settings["layout"] = {"workers": 0} | settings.get("layout", {})

    def stop(resolved, plan):
        raise _Planned(plan)

    with mock.patch.object(launch, "_check_rules", stop), pytest.raises(_Planned) as planned:
        podrace.train(target, quiet=True, **settings)
    return planned.value.args[0]
