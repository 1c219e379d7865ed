import sys

from mhad_jax.cli.main import main

sys.exit(main())
