"""`python -m rasteer_core` is `rasteer`."""

from rasteer_core.cli import main

raise SystemExit(main())
