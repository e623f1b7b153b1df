"""Keeps the side effects of a run from outliving it in the user's process."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from threadpoolctl import threadpool_limits

from podrace.core.command_line import own_arguments_hidden
from podrace.core.environ import gpu_memory_on_demand, thread_limits
from podrace.core.interrupts import Interrupts
from podrace.core.process import open_file_limit_raised
from podrace.core.seeding import global_generators_restored
from podrace.core.user_files import stop_script_import
from podrace.core.working_folder import working_folder_restored
from podrace.workers.reaper import Reaper


@contextmanager
def contain_side_effects() -> Iterator[tuple[Interrupts, Reaper]]:
    """Enclose work with envs, so that it leaves no process, handler or global setting behind."""
    stop_script_import()
    with ExitStack() as stack:
        interrupts = stack.enter_context(Interrupts())
        stack.enter_context(working_folder_restored())
        stack.enter_context(own_arguments_hidden())
        stack.enter_context(global_generators_restored())
        stack.enter_context(open_file_limit_raised())
        stack.enter_context(gpu_memory_on_demand())  # A user's file may be the first to use JAX.
        if thread_limits():
            stack.enter_context(threadpool_limits(1))
        reaper = stack.enter_context(closing(Reaper()))
        yield interrupts, reaper
