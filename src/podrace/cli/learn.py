"""The `podrace-learn` command."""

import signal
import sys

from podrace.cli.process import as_a_command
from podrace.core.errors import EnvStopped
from podrace.unity.mlagents.flags import parser


def main() -> None:
    given = vars(parser().parse_args())
    with as_a_command():
        from podrace.cli.view import choose_display
        from podrace.unity.mlagents.learn import learn

        try:
            learn(given, choose_display())
        except EnvStopped as stopped:
            print(stopped)
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)


if __name__ == "__main__":
    main()
