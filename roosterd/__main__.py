from roosterd.cli import main

main()
