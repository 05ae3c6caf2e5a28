"""`python -m broker` is `station`."""

import sys

from broker.cli import main

sys.exit(main())
