from pottics_dask.cli import main

raise SystemExit(main())
