"""The `podrace-learn` command."""

import signal
import sys

from podrace.cli.process import command_process
from podrace.core.errors import EnvStopped
from podrace.unity.mlagents.flags import build_parser


def main() -> None:
    arguments = vars(build_parser().parse_args())
    with command_process():
        from podrace.cli.view import choose_display
        from podrace.unity.mlagents.learn import learn

        try:
            learn(arguments, choose_display())
        except EnvStopped as stopped:
            print(stopped)
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)


if __name__ == "__main__":
    main()
