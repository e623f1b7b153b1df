import sys

from standin.cli import main

sys.exit(main(sys.argv[1:], {}))
