from missdet.bench.cli import main

main()
