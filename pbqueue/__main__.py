from pbqueue.cli import main

main()
