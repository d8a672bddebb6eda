from deadpeer.cli.main import main

main()
