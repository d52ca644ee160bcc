from dspk_dask.cli import main

main()
