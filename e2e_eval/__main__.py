from e2e_eval.cli.main import main

main()
