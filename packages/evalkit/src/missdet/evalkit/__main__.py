from missdet.evalkit.cli import main

main()
