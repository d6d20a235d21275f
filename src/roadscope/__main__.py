from roadscope.cli import main

main()
